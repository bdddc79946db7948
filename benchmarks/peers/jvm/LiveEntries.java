package org.apache.iceberg;

import java.io.IOException;
import java.io.UncheckedIOException;
import java.util.function.BiConsumer;

/** Lives in Iceberg's package, since an entry's snapshot id is not public. */
public class LiveEntries {
  /** Calls the visitor with the snapshot id and the file of each live entry. The file is reused between calls. */
  public static void visit(Table table, ManifestFile manifest, BiConsumer<Long, ContentFile<?>> visitor) {
    try (ManifestReader<?> reader = ManifestFiles.open(manifest, table.io(), table.specs())) {
      for (ManifestEntry<?> entry : reader.liveEntries()) visitor.accept(entry.snapshotId(), entry.file());
    } catch (IOException error) {
      throw new UncheckedIOException(error);
    }
  }
}
