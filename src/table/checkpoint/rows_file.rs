//! One server's rows of one table, as a safetensors file.
//!
//! The file is streamed, since the crate `safetensors` would need a second copy of all rows in memory.

use std::fs::File;
use std::io::{self, BufReader, BufWriter, Read, Seek, SeekFrom, Write};
use std::path::Path;

use bytemuck::{cast_slice, cast_slice_mut};
use serde_json::{Value, json};

use super::folder::cannot;
use super::manifest::{SavedFile, SavedTable};
use crate::Result;
use crate::table::keys::{Partition, id_of, key_of};
use crate::table::store::{Store, StoredRow};
use crate::table::support::refusal;

const _: () = assert!(cfg!(target_endian = "little"), "floats are written as they are in memory");
const BUFFER_BYTES: usize = 1 << 20;

/// Where the tensors of a file are.
struct Layout {
    header: Value,
    /// From the end of the header, for the ids, the values, each array of state, and then perhaps the idle steps.
    offsets: Vec<u64>,
}

impl Layout {
    /// The header repeats what the manifest says, so that the file's checksum covers that too.
    fn new(table: &SavedTable, rows: u64, rank: usize, servers: usize) -> Self {
        let SavedTable { name, spec, steps, .. } = table;
        let metadata = json!({
            "table": name, "steps": steps.to_string(), "server": rank.to_string(), "servers": servers.to_string(),
        });
        let (mut layout, mut end) =
            (Self { header: json!({ "__metadata__": metadata }), offsets: Vec::new() }, 0u64);
        let mut add = |name: &str, dtype: &str, shape: &[u64], row_bytes: u64| {
            let start = end;
            end = end.saturating_add(rows.saturating_mul(row_bytes));
            layout.header[name] = json!({ "dtype": dtype, "shape": shape, "data_offsets": [start, end] });
            layout.offsets.push(start);
        };
        add("ids", "I64", &[rows], 8);
        for name in ["values"].iter().chain(spec.optimizer.state_names()) {
            add(name, "F32", &[rows, spec.dim as u64], 4 * spec.dim as u64);
        }
        if spec.evict_after.is_some() {
            add("idle_steps", "U32", &[rows], 4);
        }
        layout
    }
}

/// Passes bytes on, and keeps their count and checksum.
struct Checksummed<W> {
    inner: W,
    bytes: u64,
    crc32: crc32fast::Hasher,
}

impl<W: Write> Checksummed<W> {
    fn new(inner: W) -> Self {
        Self { inner, bytes: 0, crc32: crc32fast::Hasher::new() }
    }
}

impl<W: Write> Write for Checksummed<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let written = self.inner.write(bytes)?;
        self.crc32.update(&bytes[..written]);
        self.bytes += written as u64;
        Ok(written)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.inner.flush()
    }
}

/// Writes one server's range of a store that nothing else uses meanwhile. The caller syncs the file.
pub(in crate::table) fn write_rows(
    store: &Store,
    folder: &Path,
    file_name: String,
    rank: usize,
    partition: Partition,
) -> Result<(SavedTable, File)> {
    store.evict();
    let (path, spec, keys) = (folder.join(&file_name), store.spec(), partition.keys(rank));
    let rows = store.count_among(keys.clone());
    let mut table =
        SavedTable { name: store.name().into(), spec: spec.clone(), steps: store.steps(), files: Vec::new() };
    let mut header = Layout::new(&table, rows, rank, partition.servers).header.to_string().into_bytes();
    header.resize(header.len().next_multiple_of(8), b' ');
    let write = || {
        let mut output = BufWriter::with_capacity(BUFFER_BYTES, Checksummed::new(File::create_new(&path)?));
        output.write_all(&(header.len() as u64).to_le_bytes())?;
        output.write_all(&header)?;
        store.try_for_each_row(&keys, |row| output.write_all(&id_of(row.key).to_le_bytes()))?;
        for start in (0..spec.width()).step_by(spec.dim) {
            store.try_for_each_row(&keys, |row| {
                output.write_all(cast_slice(&row.floats[start..][..spec.dim]))
            })?;
        }
        if spec.evict_after.is_some() {
            store.try_for_each_row(&keys, |row| output.write_all(&row.idle_steps.to_le_bytes()))?;
        }
        output.into_inner().map_err(io::IntoInnerError::into_error)
    };
    let Checksummed { inner: file, bytes, crc32 } = write().map_err(cannot("write", &path))?;
    table.files.push(SavedFile { name: file_name, rows, bytes, crc32: crc32.finalize() });
    Ok((table, file))
}

/// Checks a file against its manifest, and returns a reader at the start of each tensor.
fn open_tensors(path: &Path, table: &SavedTable, rank: usize) -> Result<Vec<BufReader<File>>> {
    let open_at = |offset| {
        let mut file = File::open(path)?;
        file.seek(SeekFrom::Start(offset))?;
        Ok(BufReader::with_capacity(BUFFER_BYTES, file))
    };
    let damaged = |cause: &str| refusal(format_args!("{path:?} is damaged: {cause}"));
    let (SavedFile { rows, bytes, crc32, .. }, mut found) =
        (&table.files[rank], Checksummed::new(io::sink()));
    open_at(0).and_then(|mut file| io::copy(&mut file, &mut found)).map_err(cannot("read", path))?;
    if found.bytes != *bytes {
        return Err(damaged(&format!("it has {} bytes, and its manifest says {bytes}", found.bytes)));
    }
    if found.crc32.finalize() != *crc32 {
        return Err(damaged("its checksum is not the one in its manifest"));
    }

    let read_header = |mut file: BufReader<File>| {
        let mut length = [0; 8];
        file.read_exact(&mut length)?;
        let length = u64::from_le_bytes(length);
        Ok((length, serde_json::from_reader::<_, Value>(file.take(length))?))
    };
    let (length, header) = open_at(0).and_then(read_header).map_err(cannot("read", path))?;
    let layout = Layout::new(table, *rows, rank, table.files.len());
    if header != layout.header {
        return Err(refusal(format_args!(
            "{path:?} is not what manifest.json describes, so one of the two is damaged"
        )));
    }
    let tensors = layout.offsets.iter().map(|offset| open_at(8 + length + offset));
    tensors.collect::<io::Result<_>>().map_err(cannot("read", path))
}

/// Gives `keep` those rows of a saved table that are in the range of one server. It reads only the files that can have any.
pub(in crate::table) fn read_rows(
    folder: &Path,
    table: &SavedTable,
    partition: Partition,
    own_rank: usize,
    mut keep: impl FnMut(StoredRow<'_>) -> Result<()>,
) -> Result<()> {
    let (saved, dim) = (Partition::new(table.files.len() as u32), table.spec.dim);
    let mut floats = vec![0.0; table.spec.width()];
    let keys = partition.keys(own_rank);
    for rank in saved.owner(*keys.start())..=saved.owner(*keys.end()) {
        let path = folder.join(&table.files[rank].name);
        let mut tensors = open_tensors(&path, table, rank)?;
        for _ in 0..table.files[rank].rows {
            let (mut id, mut idle_steps) = ([0; 8], [0; 4]);
            let arrays = floats.chunks_mut(dim).map(cast_slice_mut);
            let fields = [&mut id[..]].into_iter().chain(arrays).chain([&mut idle_steps[..]]);
            let read =
                tensors.iter_mut().zip(fields).try_for_each(|(tensor, field)| tensor.read_exact(field));
            read.map_err(cannot("read", &path))?;
            let key = key_of(i64::from_le_bytes(id));
            if keys.contains(&key) {
                keep(StoredRow { key, floats: &floats, idle_steps: u32::from_le_bytes(idle_steps) })?;
            }
        }
    }
    Ok(())
}
