import java.io.*;
import java.nio.channels.FileChannel;
import java.nio.file.Path;
import java.util.*;
import org.apache.iceberg.*;
import org.apache.iceberg.io.*;

/**
 * A table folder in Hadoop's layout, on plain local files: Hadoop's own file system adds milliseconds to each file,
 * which would flatter any rival. Files are synced to disk when closed, as icemeta's are.
 */
class Folder implements TableOperations {
  private final Path metadata;
  private final FileIO io;
  private TableMetadata current;
  private int version;

  Folder(String location, boolean durable) {
    metadata = LocalIO.path(location).resolve("metadata");
    io = new LocalIO(durable);
    refresh();
  }

  /** Opens a table folder, or a metadata file for reading. */
  static Table open(String location) {
    boolean file = location.endsWith(".json");
    return new BaseTable(file ? new StaticTableOperations(location, new LocalIO(false)) : new Folder(location, true), location);
  }

  static String metadataFile(Table table) {
    return ((HasTableOperations) table).operations().current().metadataFileLocation();
  }

  public TableMetadata current() { return current; }

  public TableMetadata refresh() {
    Path hint = metadata.resolve("version-hint.text");
    int found = version;
    try {
      if (found == 0 && hint.toFile().exists()) found = Integer.parseInt(java.nio.file.Files.readString(hint).trim());
    } catch (IOException error) {
      throw new UncheckedIOException(error);
    }
    while (file(found + 1).toFile().exists()) found++;
    if (found != version) current = TableMetadataParser.read(io, file(found).toString());
    version = found;
    return current;
  }

  public void commit(TableMetadata base, TableMetadata next) {
    Path staged = metadata.resolve(UUID.randomUUID() + ".metadata.json"), target = file(version + 1);
    TableMetadataParser.write(next, io.newOutputFile(staged.toString()));
    try {
      java.nio.file.Files.createLink(target, staged);
      java.nio.file.Files.delete(staged);
      ((LocalIO) io).sync(metadata);
      java.nio.file.Files.writeString(metadata.resolve("version-hint.text"), Integer.toString(++version));
    } catch (IOException error) {
      throw new UncheckedIOException(error);
    }
    // Hadoop's tables parse the new file again. Keeping what was written is Java at its best.
    current = TableMetadata.buildFrom(next).discardChanges().withMetadataLocation(target.toString()).build();
  }

  private Path file(int number) {
    Path gzipped = metadata.resolve("v" + number + ".gz.metadata.json");
    return gzipped.toFile().exists() ? gzipped : metadata.resolve("v" + number + ".metadata.json");
  }

  public FileIO io() { return io; }

  public String metadataFileLocation(String name) { return metadata.resolve(name).toString(); }

  public LocationProvider locationProvider() { return LocationProviders.locationsFor(current.location(), current.properties()); }

  record LocalIO(boolean durable) implements FileIO {
    static Path path(String location) { return Path.of(location.replaceFirst("^file:(//)?", "")); }

    void sync(Path path) throws IOException {
      if (!durable) return;
      try (FileChannel channel = FileChannel.open(path)) { channel.force(true); }
    }

    public InputFile newInputFile(String location) { return Files.localInput(path(location).toFile()); }

    public void deleteFile(String location) { path(location).toFile().delete(); }

    public OutputFile newOutputFile(String location) {
      Path path = path(location);
      return new OutputFile() {
        public String location() { return location; }
        public InputFile toInputFile() { return newInputFile(location); }
        public PositionOutputStream create() { return createOrOverwrite(); }
        public PositionOutputStream createOrOverwrite() {
          try {
            path.toFile().getParentFile().mkdirs();
            return new Output(path);
          } catch (IOException error) {
            throw new UncheckedIOException(error);
          }
        }
      };
    }

    private class Output extends PositionOutputStream {
      private final Path path;
      private final OutputStream stream;
      private long position;
      private boolean closed;

      Output(Path path) throws IOException {
        this.path = path;
        stream = new BufferedOutputStream(new FileOutputStream(path.toFile()), 1 << 16);
      }

      public long getPos() { return position; }
      public void write(int value) throws IOException { stream.write(value); position++; }
      public void write(byte[] bytes, int offset, int length) throws IOException { stream.write(bytes, offset, length); position += length; }
      public void close() throws IOException {
        if (closed) return;
        closed = true;
        stream.close();
        sync(path);
      }
    }
  }
}
