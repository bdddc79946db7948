import com.fasterxml.jackson.databind.JsonNode;
import java.io.IOException;
import java.lang.management.ManagementFactory;
import java.util.*;
import java.util.concurrent.Callable;
import java.util.concurrent.atomic.LongAdder;
import org.apache.iceberg.*;
import org.apache.iceberg.expressions.*;
import org.apache.iceberg.io.CloseableIterable;

/** Java's side of the benchmark cases. Each mirrors the function of that name in `benchmarks/work/`. */
class Work {
  private final List<double[]> laps = new ArrayList<>();

  static Map<String, Object> run(String name, String location, JsonNode request) throws Exception {
    Work work = new Work();
    Object answer = switch (name) {
      // An append of nothing merges the bins in parallel, where rewriteManifests shares one writer.
      case "merge" -> work.commit(location, table -> table.newAppend());
      case "rewrite" -> work.commit(location, table -> table.rewriteManifests().clusterBy(file -> 0));
      case "cluster" -> work.commit(location, table -> table.rewriteManifests().clusterBy(file -> file.partition().get(0, Integer.class)));
      case "expire" -> work.commit(location, table -> table.expireSnapshots().expireOlderThan(Long.MAX_VALUE).retainLast(1));
      case "plan" -> work.plan(location, request.path("wanted"), request.path("earlier"));
      case "append" -> work.append(location, request.get("count").asInt());
      case "bulk_append" -> work.bulkAppend(location, request.get("source").asText());
      default -> throw new IllegalArgumentException(name);
    };
    return Map.of("laps", work.laps, "answer", answer);
  }

  private <T> T timed(Callable<T> work) throws Exception {
    var system = (com.sun.management.OperatingSystemMXBean) ManagementFactory.getOperatingSystemMXBean();
    long cpu = system.getProcessCpuTime(), wall = System.nanoTime();
    T result = work.call();
    laps.add(new double[] {(System.nanoTime() - wall) / 1e9, (system.getProcessCpuTime() - cpu) / 1e9});
    return result;
  }

  private String commit(String location, java.util.function.Function<Table, PendingUpdate<?>> change) throws Exception {
    return timed(() -> {
      Table table = Folder.open(location);
      change.apply(table).commit();
      return Folder.metadataFile(table);
    });
  }

  private List<String> plan(String location, JsonNode wanted, JsonNode earlier) throws Exception {
    Table held = earlier.isNumber() ? Folder.open(location) : null;
    if (held != null) tasks(held, earlier);
    List<String> lines = new ArrayList<>();
    for (FileScanTask task : timed(() -> tasks(held != null ? held : Folder.open(location), wanted))) {
      List<String> paths = new ArrayList<>(task.deletes().stream().map(DeleteFile::location).sorted().toList());
      paths.add(0, task.file().location());
      lines.add(String.join(" ", paths));
    }
    Collections.sort(lines);
    return lines;
  }

  private static List<FileScanTask> tasks(Table table, JsonNode id) throws IOException {
    Expression filter = id.isNumber() ? Expressions.equal("id", id.asLong()) : Expressions.alwaysTrue();
    List<FileScanTask> tasks = new ArrayList<>();
    try (CloseableIterable<FileScanTask> planned = table.newScan().filter(filter).planFiles()) {
      planned.forEach(tasks::add);
    }
    return tasks;
  }

  private String append(String location, int count) throws Exception {
    Table table = Folder.open(location);
    Random random = new Random(1);
    for (int i = 0; i < count; i++) {
      DataFile file = Generator.file(table, random, (1L << 32) + i, Generator.FIRST_DAY);
      timed(() -> { table.newFastAppend().appendFile(file).commit(); return null; });
    }
    return Folder.metadataFile(table);
  }

  private String bulkAppend(String location, String source) throws Exception {
    Table from = Folder.open(source);
    List<DataFile> files = new ArrayList<>();
    for (ManifestFile manifest : from.currentSnapshot().dataManifests(from.io()))
      LiveEntries.visit(from, manifest, (snapshot, file) -> files.add((DataFile) file.copy()));
    return commit(location, table -> {
      AppendFiles append = table.newFastAppend();
      files.forEach(append::appendFile);
      return append;
    });
  }

  /** The number of live entries and a hash of all their fields that ignores their order. */
  static List<Long> digest(Table table, boolean lineage) {
    LongAdder count = new LongAdder(), sum = new LongAdder();
    table.currentSnapshot().allManifests(table.io()).parallelStream().forEach(manifest ->
        LiveEntries.visit(table, manifest, (snapshot, file) -> {
          count.increment();
          long hash = hash(file.content().id(), file.location(), file.format().name(), file.recordCount(), file.fileSizeInBytes(),
              file.specId(), table.specs().get(file.specId()).partitionToPath(file.partition()), file.columnSizes(),
              file.valueCounts(), file.nullValueCounts(), file.nanValueCounts(), file.lowerBounds(), file.upperBounds(),
              file.splitOffsets(), file.equalityFieldIds(), file.sortOrderId(), file.keyMetadata());
          sum.add(lineage ? hash(hash, snapshot, file.dataSequenceNumber(), file.fileSequenceNumber(), file.firstRowId()) : hash);
        }));
    return List.of(count.sum(), sum.sum());
  }

  private static long hash(Object... values) {
    long hash = 1;
    for (Object value : values) {
      long part = 0;
      if (value instanceof Map<?, ?> map) for (var item : map.entrySet()) part += hash(item.getKey(), item.getValue());
      else if (value instanceof Number number) part = number.longValue() + 1;
      else if (value != null) part = value.hashCode();
      hash = (hash ^ part) * 0x9E3779B97F4A7C15L;
      hash ^= hash >>> 29;
    }
    return hash;
  }
}
