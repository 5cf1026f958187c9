//! A compressed file's content, in a temporary file that has no name.

use std::fs::File;
use std::io::{self, BufReader, Read, Write};

use super::bad_file;
use super::kind::Compression;
use crate::diagnostic::{Code, Diagnostic, Result};
use crate::formats::Opened;

/// What `zstd --long=31` writes. The library's own limit is 27.
const ZSTD_WINDOW_BITS: u32 = 31;

/// At most `limit` bytes are unpacked.
pub fn unpack(packed: &Opened, compression: Compression, limit: u64) -> Result<File> {
    let damaged = |error| bad_file(packed.path(), error);
    let no_room = |error: io::Error| {
        let (path, folder) = (packed.path().display(), std::env::temp_dir());
        let message = format!("cannot unpack {path} into {}: {error}", folder.display());
        Diagnostic::new(Code::UnreadableFile, message)
            .help("set TMPDIR to a folder that has room for a temporary file")
    };
    let mut content = decoder(packed.file(), compression).map_err(damaged)?.take(limit);
    let (mut unpacked, mut block) = (tempfile::tempfile().map_err(no_room)?, vec![0; 256 << 10]);
    while let read @ 1.. = content.read(&mut block).map_err(damaged)? {
        unpacked.write_all(&block[..read]).map_err(no_room)?;
    }
    Ok(unpacked)
}

fn decoder(file: &File, compression: Compression) -> io::Result<Box<dyn Read + '_>> {
    Ok(match compression {
        Compression::Gzip => Box::new(flate2::read::MultiGzDecoder::new(file)),
        Compression::Bzip2 => Box::new(bzip2::read::MultiBzDecoder::new(file)),
        Compression::Xz => Box::new(lzma_rust2::XzReader::new(BufReader::new(file), true)),
        Compression::Zstd => {
            let mut decoder = zstd::Decoder::new(file)?;
            decoder.window_log_max(ZSTD_WINDOW_BITS)?;
            Box::new(decoder)
        }
    })
}
