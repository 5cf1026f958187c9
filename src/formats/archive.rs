//! The zip files that PyTorch writes, whose members all lie in one folder of any name.

use std::io::{Read, Seek};
use std::ops::Range;

use zip::read::{ArchiveOffset, Config};
use zip::{CompressionMethod, ZipArchive};

const MAX_MEMBER: u64 = 512 << 20;

pub struct Archive<R> {
    zip: ZipArchive<R>,
    len: usize,
    folder: String,
}

impl<R: Read + Seek> Archive<R> {
    pub fn new(reader: R, len: usize) -> Result<Self, String> {
        // Left to guess where the archive starts, the crate errs if the first name has 30 bytes.
        let config = Config { archive_offset: ArchiveOffset::Known(0) };
        let mut zip = ZipArchive::with_config(config, reader)
            .map_err(|_| "it is cut short, or is no zip archive")?;
        let first = zip
            .by_index_raw(0)
            .ok()
            .map(|member| String::from_utf8_lossy(member.name_raw()).into_owned());
        let folder = first
            .and_then(|name| Some(name.split_once('/')?.0.to_owned()))
            .ok_or("it is no archive of PyTorch's")?;
        Ok(Self { zip, len, folder })
    }

    pub fn read(&mut self, name: &str) -> Result<Vec<u8>, String> {
        let member = self
            .zip
            .by_name(&format!("{}/{name}", self.folder))
            .map_err(|_| format!("it has no {name}"))?;
        if member.size() > MAX_MEMBER {
            return Err(format!("its {name} is larger than {} MiB", MAX_MEMBER >> 20));
        }
        let (mut bytes, size) = (Vec::new(), member.size());
        member
            .take(size + 1)
            .read_to_end(&mut bytes)
            .map_err(|error| format!("its {name} is damaged: {error}"))?;
        Ok(bytes)
    }

    /// Where a member lies that is stored as it is, as tensors are.
    pub fn place(&mut self, name: &str) -> Result<Range<usize>, String> {
        let member = self
            .zip
            .by_name(&format!("{}/{name}", self.folder))
            .map_err(|_| format!("it has no {name}"))?;
        let start =
            member.data_start().filter(|_| member.compression() == CompressionMethod::Stored);
        let place = start.map(|start| start as usize..start.saturating_add(member.size()) as usize);
        place
            .filter(|place| place.end <= self.len)
            .ok_or(format!("its {name} is compressed or cut short"))
    }
}
