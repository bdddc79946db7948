import com.fasterxml.jackson.databind.JsonNode;
import java.nio.ByteBuffer;
import java.time.LocalDate;
import java.util.*;
import org.apache.iceberg.*;
import org.apache.iceberg.io.*;
import org.apache.iceberg.types.*;

/** Tables of made-up data files with full statistics. File number n holds the ids from 1000 n to 1000 n + 999. */
class Generator {
  static final int FIRST_DAY = 20000;

  static String generate(String location, JsonNode request) {
    Map<String, String> properties = new HashMap<>();
    request.get("properties").fields().forEachRemaining(field -> properties.put(field.getKey(), field.getValue().asText()));
    Schema schema = schema(request.get("columns").asInt());
    PartitionSpec spec = PartitionSpec.builderFor(schema).day("ts").build();
    new Folder(location, false).commit(null, TableMetadata.newTableMetadata(schema, spec, location, properties));
    return grow(location, request);
  }

  static String grow(String location, JsonNode request) {
    Folder folder = new Folder(location, false);
    Unsaved operations = new Unsaved(folder);
    Table table = new BaseTable(operations, location);
    Snapshot head = table.currentSnapshot();
    long serial = head == null ? 0 : Long.parseLong(head.summary().get("total-data-files"));
    int partitions = request.path("partitions").asInt();
    Random random = new Random(7 + serial);
    for (int commit = 0; commit < request.get("commits").asInt(); commit++) {
      AppendFiles append = request.path("merge").asBoolean() ? table.newAppend() : table.newFastAppend();
      for (int i = 0; i < request.get("files").asInt(); i++) {
        // By default data arrives roughly in order of time, as from a stream.
        int day = partitions > 0 ? random.nextInt(partitions) : commit / 4 + random.nextInt(3);
        append.appendFile(file(table, random, serial++, FIRST_DAY + day));
      }
      append.commit();
    }
    folder.commit(folder.current(), operations.current());
    return folder.current().metadataFileLocation();
  }

  /** Writes manifests and lists but no metadata file, which for each of many commits would take quadratic time. */
  static class Unsaved implements TableOperations {
    private final Folder folder;
    private TableMetadata current;

    Unsaved(Folder folder) { this.folder = folder; current = folder.current(); }
    public TableMetadata current() { return current; }
    public TableMetadata refresh() { return current; }
    public void commit(TableMetadata base, TableMetadata next) { current = TableMetadata.buildFrom(next).discardChanges().build(); }
    public FileIO io() { return folder.io(); }
    public String metadataFileLocation(String name) { return folder.metadataFileLocation(name); }
    public LocationProvider locationProvider() { return folder.locationProvider(); }
  }

  static Schema schema(int columns) {
    List<Types.NestedField> fields = new ArrayList<>();
    fields.add(Types.NestedField.required(1, "id", Types.LongType.get()));
    fields.add(Types.NestedField.required(2, "ts", Types.TimestampType.withZone()));
    Type[] kinds = {Types.StringType.get(), Types.LongType.get(), Types.DoubleType.get(), Types.IntegerType.get()};
    for (int id = 3; id <= columns; id++) fields.add(Types.NestedField.optional(id, "c" + id, kinds[id % 4]));
    return new Schema(fields);
  }

  static Object value(Type type, Random random) {
    switch (type.typeId()) {
      case LONG: return (long) random.nextInt(1 << 30);
      case INTEGER: return random.nextInt(1000);
      case DOUBLE: return random.nextInt(100000) / 100.0;
      default: return Long.toString(random.nextLong() >>> (1 + random.nextInt(45)), 36);
    }
  }

  @SuppressWarnings("unchecked")
  static DataFile file(Table table, Random random, long serial, int day) {
    long rows = 1000 + random.nextInt(2_000_000);
    Map<Integer, Long> sizes = new HashMap<>(), values = new HashMap<>(), nulls = new HashMap<>(), nans = new HashMap<>();
    Map<Integer, ByteBuffer> lower = new HashMap<>(), upper = new HashMap<>();
    for (Types.NestedField field : table.schema().columns()) {
      int id = field.fieldId();
      boolean allNull = field.isOptional() && random.nextInt(50) == 0;
      sizes.put(id, (long) random.nextInt(4_000_000));
      values.put(id, rows);
      nulls.put(id, allNull ? rows : field.isOptional() && random.nextInt(4) == 0 ? random.nextInt(999) : 0L);
      if (field.type().typeId() == Type.TypeID.DOUBLE) nans.put(id, 0L);
      if (allNull) continue;
      Object a, b;
      if (id == 1) { a = serial * 1000; b = serial * 1000 + 999; }
      else if (id == 2) { a = day * 86_400_000_000L + random.nextInt(1 << 30); b = (long) a + random.nextInt(1 << 30); }
      else { a = value(field.type(), random); b = value(field.type(), random); }
      boolean ordered = ((Comparable<Object>) a).compareTo(b) <= 0;
      lower.put(id, Conversions.toByteBuffer(field.type(), ordered ? a : b));
      upper.put(id, Conversions.toByteBuffer(field.type(), ordered ? b : a));
    }
    String partition = "ts_day=" + LocalDate.ofEpochDay(day);
    String name = "00000-" + serial % 200 + "-" + new UUID(random.nextLong(), random.nextLong()) + "-00001.parquet";
    return DataFiles.builder(table.spec()).withPath("file:///lake/db/events/data/" + partition + "/" + name)
        .withPartitionPath(partition).withFileSizeInBytes(rows * 40).withSplitOffsets(List.of(4L))
        .withMetrics(new Metrics(rows, sizes, values, nulls, nans, lower, upper)).build();
  }
}
