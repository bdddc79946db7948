import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.*;
import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;
import java.util.*;
import org.apache.iceberg.*;
import org.apache.iceberg.util.ByteBuffers;

/** Drives Iceberg's Java library on local tables: a JSON request on each line in, a JSON reply on each line out. */
public class Reference {
  static final ObjectMapper JSON = new ObjectMapper();

  static Object answer(JsonNode request) throws Exception {
    String table = request.path("table").asText();
    return switch (request.get("command").asText()) {
      case "generate" -> Generator.generate(table, request);
      case "grow" -> Generator.grow(table, request);
      case "list" -> list(Folder.open(table));
      case "digest" -> Work.digest(Folder.open(table), request.get("lineage").asBoolean());
      case "time" -> Work.run(request.get("work").asText(), table, request);
      default -> throw new IllegalArgumentException(request.toString());
    };
  }

  static List<Map<String, Object>> list(Table table) {
    List<Map<String, Object>> files = new ArrayList<>();
    if (table.currentSnapshot() == null) return files;
    for (ManifestFile manifest : table.currentSnapshot().allManifests(table.io()))
      LiveEntries.visit(table, manifest, (snapshot, file) -> files.add(describe(table, snapshot, (ContentFile<?>) file.copy())));
    files.sort(Comparator.comparing(file -> file.get("file_path") + " " + file.get("content_offset")));
    return files;
  }

  static Map<String, Object> describe(Table table, Long snapshot, ContentFile<?> file) {
    Map<String, Object> row = new LinkedHashMap<>();
    row.put("content", file.content().id());
    row.put("file_path", file.location());
    row.put("file_format", file.format().name());
    row.put("snapshot_id", snapshot);
    row.put("sequence_number", file.dataSequenceNumber());
    row.put("file_sequence_number", file.fileSequenceNumber());
    row.put("record_count", file.recordCount());
    row.put("file_size_in_bytes", file.fileSizeInBytes());
    row.put("spec_id", file.specId());
    row.put("partition", table.specs().get(file.specId()).partitionToPath(file.partition()));
    row.put("column_sizes", file.columnSizes());
    row.put("value_counts", file.valueCounts());
    row.put("null_value_counts", file.nullValueCounts());
    row.put("nan_value_counts", file.nanValueCounts());
    row.put("lower_bounds", hex(file.lowerBounds()));
    row.put("upper_bounds", hex(file.upperBounds()));
    row.put("split_offsets", file.splitOffsets());
    row.put("equality_ids", file.equalityFieldIds());
    row.put("sort_order_id", file.sortOrderId());
    row.put("first_row_id", file.firstRowId());
    if (file instanceof DeleteFile deletes) {
      row.put("referenced_data_file", deletes.referencedDataFile());
      row.put("content_offset", deletes.contentOffset());
      row.put("content_size_in_bytes", deletes.contentSizeInBytes());
    }
    return row;
  }

  static Map<Integer, String> hex(Map<Integer, ByteBuffer> bounds) {
    if (bounds == null) return null;
    Map<Integer, String> text = new TreeMap<>();
    bounds.forEach((id, bound) -> text.put(id, HexFormat.of().formatHex(ByteBuffers.toByteArray(bound))));
    return text;
  }

  public static void main(String[] args) throws IOException {
    PrintStream replies = new PrintStream(new FileOutputStream(FileDescriptor.out), true, StandardCharsets.UTF_8);
    System.setOut(System.err); // a library's logging must not end up among the replies
    BufferedReader requests = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
    for (String line; (line = requests.readLine()) != null; ) {
      Map<String, Object> reply = new HashMap<>();
      try {
        reply.put("result", answer(JSON.readTree(line)));
      } catch (Throwable error) {
        StringWriter trace = new StringWriter();
        error.printStackTrace(new PrintWriter(trace));
        reply.put("error", trace.toString());
      }
      replies.println(JSON.writeValueAsString(reply));
    }
    System.exit(0);
  }
}
