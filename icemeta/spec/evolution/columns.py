"""A schema as a tree that can be edited in place, so that a change costs the same however wide the table is."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from icemeta.spec.types import MapType, NestedField, StructType, children, with_children


class Column:
    """One field. `field.type` says what kind it is; what is below it stands in `children`."""

    def __init__(self, field: NestedField, parent: "Column | None", *, is_new: bool) -> None:
        self.parent = parent
        self.is_new = is_new
        self.is_changed = False
        self.is_dropped = False
        self.reset(field, is_new=is_new)

    def reset(self, field: NestedField, *, is_new: bool) -> None:
        self.field = field
        self.children = [Column(child, self, is_new=is_new) for child in children(field.type)]
        self.names = Counter(child.field.name for child in self.children)

    @property
    def name(self) -> str:
        """The dotted name. The root has none."""
        return ".".join(reversed([step.field.name for step in self.lineage() if step.parent]))

    @property
    def is_struct(self) -> bool:
        return isinstance(self.field.type, StructType)

    @property
    def is_in_map_key(self) -> bool:
        return any(
            s.parent and isinstance(s.parent.field.type, MapType) and s.field.name == "key" for s in self.lineage()
        )

    def lineage(self) -> Iterator["Column"]:
        """This column, its parent, and so on up to the root."""
        step: Column | None = self
        while step:
            yield step
            step = step.parent

    def subtree(self) -> Iterator["Column"]:
        yield self
        for child in self.children:
            yield from child.subtree()

    def add(self, field: NestedField) -> "Column":
        self.children.append(added := Column(field, self, is_new=True))
        self.names[field.name] += 1
        return added

    def change(self, field: NestedField) -> None:
        if self.parent:
            self.parent.names[self.field.name] -= 1
            self.parent.names[field.name] += 1
        self.is_changed |= field != self.field
        self.field = field

    def drop(self) -> None:
        assert self.parent, "the root is not a column"
        self.parent.children.remove(self)
        self.parent.names[self.field.name] -= 1
        for column in self.subtree():
            column.is_dropped = True

    def build(self) -> NestedField:
        if not self.children and not self.is_struct:
            return self.field
        return replace(self.field, type=with_children(self.field.type, tuple(c.build() for c in self.children)))
