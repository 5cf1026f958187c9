//! Arrow's record batches. Opening a file reads only their descriptions.
//!
//! A stream is a schema, and then dictionaries and batches, each a *message*: a marker, the length
//! of its description, that description, and a body. A file is a stream between magic and a footer.

use std::collections::HashMap;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use arrow_buffer::Buffer;
use arrow_ipc::convert::try_fb_to_schema;
use arrow_ipc::reader::{FileDecoder, read_footer_length};
use arrow_ipc::{Block, Message, MetadataVersion};
use arrow_schema::{DataType, FieldRef, SchemaRef};

use super::{Chunks, Decoded, Reader};
use crate::data::source::Wanted;

const MAGIC: &[u8] = b"ARROW1";
const MARKER: [u8; 4] = [0xff; 4];
const PREFIX: usize = 8;
const CUT_SHORT: &str = "it is cut short";

pub struct Batches {
    schema: SchemaRef,
    version: MetadataVersion,
    batches: Vec<Batch>,
    /// For each dictionary, the messages that replace it or add to it, in the file's order.
    dictionaries: HashMap<i64, Vec<Dictionary>>,
}

struct Batch {
    block: Block,
    rows: usize,
}

struct Dictionary {
    block: Block,
    is_delta: bool,
    /// How many batches come before it.
    after_batches: usize,
}

impl Batches {
    pub fn survey(file: &File, head_only: bool) -> Decoded<Self> {
        let most = if head_only { 1 } else { usize::MAX };
        match read(file, 0, MAGIC.len())? {
            start if start == MAGIC => Self::of_file(file, most),
            start if start.starts_with(&MARKER) => Self::of_stream(file, most),
            _ => Err("it is not an Arrow file".into()),
        }
    }

    fn new(schema: Option<arrow_ipc::Schema>, version: MetadataVersion) -> Decoded<Self> {
        let schema = Arc::new(try_fb_to_schema(schema.ok_or("it has no schema")?)?);
        Ok(Self { schema, version, batches: Vec::new(), dictionaries: HashMap::new() })
    }

    fn of_file(file: &File, most: usize) -> Decoded<Self> {
        let mut trailer = [0; 10];
        let end = file.metadata()?.len().checked_sub(trailer.len() as u64).ok_or(CUT_SHORT)?;
        file.read_exact_at(&mut trailer, end)?;
        let length = read_footer_length(trailer)?;
        let footer = read(file, end.checked_sub(length as u64).ok_or(CUT_SHORT)?, length)?;
        let footer = arrow_ipc::root_as_footer(&footer).map_err(|error| error.to_string())?;
        let mut found = Self::new(footer.schema(), footer.version())?;
        let batches = footer.recordBatches().into_iter().flatten().take(most);
        for block in footer.dictionaries().into_iter().flatten().chain(batches) {
            let offset = u64::try_from(block.offset())?;
            found.add(file, offset)?.ok_or(CUT_SHORT)?;
        }
        Ok(found)
    }

    fn of_stream(file: &File, most: usize) -> Decoded<Self> {
        let description = description_at(file, 0)?.ok_or(CUT_SHORT)?;
        let first = message(&description)?;
        let mut found = Self::new(first.header_as_schema(), first.version())?;
        let mut next = Some((PREFIX + description.len()) as u64);
        while let Some(offset) = next.filter(|_| found.batches.len() < most) {
            next = found.add(file, offset)?;
        }
        Ok(found)
    }

    /// Notes the message at `offset`, and gives where it ends. `None` at the stream's end.
    fn add(&mut self, file: &File, offset: u64) -> Decoded<Option<u64>> {
        let Some(description) = description_at(file, offset)? else { return Ok(None) };
        let (message, head) = (message(&description)?, PREFIX + description.len());
        let end = offset + head as u64 + u64::try_from(message.bodyLength())?;
        if end > file.metadata()?.len() {
            return Err(CUT_SHORT.into());
        }
        let block = Block::new(offset.try_into()?, head.try_into()?, message.bodyLength());
        if let Some(batch) = message.header_as_record_batch() {
            self.batches.push(Batch { block, rows: batch.length().try_into()? });
        } else if let Some(dictionary) = message.header_as_dictionary_batch() {
            let (is_delta, after_batches) = (dictionary.isDelta(), self.batches.len());
            let versions = self.dictionaries.entry(dictionary.id()).or_default();
            versions.push(Dictionary { block, is_delta, after_batches });
        }
        Ok(Some(end))
    }

    /// The dictionary messages that a batch's values refer to, in the file's order.
    fn dictionaries_of(&self, batch: usize) -> Vec<&Block> {
        let mut blocks: Vec<&Block> = Vec::new();
        for versions in self.dictionaries.values() {
            let before = &versions[..versions.partition_point(|it| it.after_batches <= batch)];
            let replaced = before.iter().rposition(|version| !version.is_delta).unwrap_or(0);
            blocks.extend(before[replaced..].iter().map(|version| &version.block));
        }
        blocks.sort_by_key(|block| block.offset());
        blocks
    }

    /// A batch's message, with zeros for the buffers of other columns. Those take no memory.
    fn sparse_message(&self, file: &File, block: &Block, columns: &[usize]) -> Decoded<Buffer> {
        let (start, head) = (block.offset() as u64, block.metaDataLength() as usize);
        let fields = self.schema.fields().iter();
        let counts: Option<Vec<_>> = fields.map(|field| buffers(field.data_type())).collect();
        let Some(counts) = counts else { return whole_message(file, block) };
        let description = read(file, start, head)?;
        let batch = message(&description[PREFIX..])?.header_as_record_batch();
        let mut places = batch.and_then(|batch| batch.buffers()).into_iter().flatten();
        let mut bytes = vec![0; head + block.bodyLength() as usize];
        bytes[..head].copy_from_slice(&description);
        for (column, count) in counts.into_iter().enumerate() {
            for place in places.by_ref().take(count).filter(|_| columns.contains(&column)) {
                let from = head + usize::try_from(place.offset())?;
                let into = bytes.get_mut(from..from + usize::try_from(place.length())?);
                file.read_exact_at(into.ok_or(CUT_SHORT)?, start + from as u64)?;
            }
        }
        Ok(Buffer::from_vec(bytes))
    }
}

impl Chunks for Batches {
    fn sizes(&self) -> Vec<usize> {
        self.batches.iter().map(|batch| batch.rows).collect()
    }

    fn schema(&self) -> &arrow_schema::Schema {
        &self.schema
    }

    fn read_from(&self, file: &File, chunk: usize, wanted: &Wanted) -> Decoded<Reader> {
        let fields = self.schema.fields();
        let columns: Vec<_> = (0..fields.len())
            .filter(|&at| wanted.takes(fields[at].name(), has_binary(fields[at].data_type())))
            .collect();
        let block = &self.batches[chunk].block;
        let message = self.sparse_message(file, block, &columns)?;
        let mut decoder =
            FileDecoder::new(self.schema.clone(), self.version).with_projection(columns);
        for dictionary in self.dictionaries_of(chunk) {
            decoder.read_dictionary(dictionary, &whole_message(file, dictionary)?)?;
        }
        Ok(Box::new(decoder.read_record_batch(block, &message).transpose().into_iter()))
    }
}

/// The length is held against the file's before anything is allocated.
fn read(file: &File, offset: u64, length: usize) -> Decoded<Vec<u8>> {
    if offset.saturating_add(length as u64) > file.metadata()?.len() {
        return Err(CUT_SHORT.into());
    }
    let mut bytes = vec![0; length];
    file.read_exact_at(&mut bytes, offset)?;
    Ok(bytes)
}

fn description_at(file: &File, offset: u64) -> Decoded<Option<Vec<u8>>> {
    if offset == file.metadata()?.len() {
        return Ok(None);
    }
    let prefix = read(file, offset, PREFIX)?;
    let length = prefix.strip_prefix(&MARKER).ok_or("it is damaged, or from before Arrow 0.15")?;
    match u32::from_le_bytes(length.try_into()?) {
        0 => Ok(None),
        length => read(file, offset + PREFIX as u64, length as usize).map(Some),
    }
}

fn message(description: &[u8]) -> Decoded<Message<'_>> {
    Ok(arrow_ipc::root_as_message(description).map_err(|error| error.to_string())?)
}

fn whole_message(file: &File, block: &Block) -> Decoded<Buffer> {
    let length = block.metaDataLength() as usize + block.bodyLength() as usize;
    read(file, block.offset() as u64, length).map(Buffer::from_vec)
}

fn children(kind: &DataType) -> &[FieldRef] {
    match kind {
        DataType::List(item)
        | DataType::LargeList(item)
        | DataType::FixedSizeList(item, _)
        | DataType::Map(item, _) => std::slice::from_ref(item),
        DataType::Struct(fields) => fields,
        _ => &[],
    }
}

fn has_binary(kind: &DataType) -> bool {
    matches!(kind, DataType::Binary | DataType::LargeBinary | DataType::BinaryView)
        || children(kind).iter().any(|child| has_binary(child.data_type()))
}

/// How many buffers a column of this type has in a batch. `None` for the rarer types.
fn buffers(kind: &DataType) -> Option<usize> {
    let outermost = match kind {
        DataType::Null => 0,
        DataType::Struct(_) | DataType::FixedSizeList(..) => 1,
        DataType::List(_) | DataType::LargeList(_) | DataType::Map(..) => 2,
        DataType::Boolean | DataType::Dictionary(..) | DataType::FixedSizeBinary(_) => 2,
        DataType::Utf8 | DataType::LargeUtf8 | DataType::Binary | DataType::LargeBinary => 3,
        _ if kind.is_primitive() => 2,
        _ => return None,
    };
    let inner = children(kind).iter().map(|child| buffers(child.data_type()));
    Some(outermost + inner.sum::<Option<usize>>()?)
}
