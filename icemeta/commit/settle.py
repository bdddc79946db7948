"""Finding out later what became of a commit whose outcome was unknown."""

from icemeta.commit.appends import Append
from icemeta.commit.handle import TableHandle
from icemeta.commit.loop import run_commit
from icemeta.commit.operation import Workspace
from icemeta.commit.options import MAIN
from icemeta.commit.outcomes import Verdict, decode_token
from icemeta.commit.requests import Participant
from icemeta.commit.snapshots import Target
from icemeta.errors import CommitUnknown, InvalidArgument


def settle(handle: TableHandle, token: str, *, fence: bool = True) -> bool:
    """True if the commit is stored, and False if it is not and never will be."""
    requests = decode_token(token)
    table = handle.refresh()
    own = [each for each in requests if each.table_uuid in (table.metadata.table_uuid, None)]
    own = own or [each for each in requests if each.creates]
    if not own:
        raise InvalidArgument(f"The token is from a commit to another table than {handle.name}")
    verdicts = [each.judge(table) for each in own]
    if fence and Verdict.PENDING in verdicts and Verdict.LANDED not in verdicts:
        # Only a commit in its place can stop a request that is still on its way.
        branch = own[verdicts.index(Verdict.PENDING)].claims[0].branch
        target = Target(branch or MAIN, {"icemeta.fence": "true"}, stage=branch is None)
        run_commit([Participant(handle, Append(target, merge=False), Workspace(handle.runtime))])
        table = handle.refresh()
        verdicts = [each.judge(table) for each in own]
    if Verdict.LANDED in verdicts:
        return True
    if all(verdict is Verdict.LOST for verdict in verdicts):
        return False
    why = "it may still land" if Verdict.PENDING in verdicts else "the table does not show what became of it"
    raise CommitUnknown(f"{handle.name}: the commit's outcome is still unknown, as {why}", token=token)
