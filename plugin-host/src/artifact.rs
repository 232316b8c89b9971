//! Compiled components, as they are kept on disk: wasmtime's image, the dialect's number, and a SHA-256 of both.
//!
//! They are a cache. One that is damaged, or that another release has made, is compiled again.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use selvedge_model::Digest;
use wasmtime::Engine;
use wasmtime::component::Component;

use crate::engine::Dialect;

/// Those that no site uses are kept for a rollback, within these bounds.
const UNUSED_BYTES: u64 = 1 << 30;
const UNUSED_FOR: Duration = Duration::from_secs(7 * 86_400);

pub(crate) fn seal(mut image: Vec<u8>, dialect: Dialect) -> Vec<u8> {
    image.push(dialect as u8);
    let sum = Digest::of(&image);
    image.extend(sum.0);
    image
}

/// Proof that some bytes are as our compiler wrote them.
pub(crate) struct Intact {
    bytes: Vec<u8>,
    pub dialect: Dialect,
    /// A file with the same bytes.
    path: Option<PathBuf>,
}

impl Intact {
    pub fn check(bytes: Vec<u8>) -> Option<Self> {
        let (sealed, sum) = bytes.split_last_chunk()?;
        let dialect = *Dialect::ALL.get(usize::from(*sealed.last()?))?;
        (Digest::of(sealed).0 == *sum).then_some(Self { bytes, dialect, path: None })
    }

    /// Mapped from its file where the file system allows that, so that code which never runs takes no memory.
    #[allow(unsafe_code)]
    pub fn load(&self, engine: &Engine) -> wasmtime::Result<Component> {
        // SAFETY: the bytes are the compiler's output, as their checksum shows, and wasmtime refuses those of another
        // version or configuration. The file is in the node's own folder, and is only ever replaced, never changed.
        let mapped = self.path.as_ref().and_then(|path| unsafe { Component::deserialize_file(engine, path) }.ok());
        // SAFETY: the same bytes.
        mapped.map_or_else(|| unsafe { Component::deserialize(engine, &self.bytes) }, Ok)
    }
}

pub(crate) struct Shelf(pub PathBuf);

impl Shelf {
    pub fn take(&self, digest: Digest) -> Option<Intact> {
        let path = self.0.join(digest.to_string());
        let artifact = Intact::check(std::fs::read(&path).ok()?)?;
        _ = std::fs::File::open(&path).and_then(|file| file.set_modified(SystemTime::now()));
        Some(Intact { path: Some(path), ..artifact })
    }

    /// A full disk costs only a compilation at the next start.
    pub fn put(&self, digest: Digest, artifact: &mut Intact) {
        let write = |path: &Path| {
            std::fs::create_dir_all(&self.0)?;
            let mut file = tempfile::NamedTempFile::new_in(&self.0)?;
            file.write_all(&artifact.bytes)?;
            file.persist(path).map(drop).map_err(std::io::Error::from)
        };
        let path = self.0.join(digest.to_string());
        match write(&path) {
            Ok(()) => artifact.path = Some(path),
            Err(error) => tracing::warn!("cannot keep a compiled plugin in {}: {error}", self.0.display()),
        }
    }

    pub fn tidy(&self, is_used: impl Fn(Digest) -> bool) {
        let files = std::fs::read_dir(&self.0).into_iter().flatten().flatten();
        let unused = files.filter(|file| !file.file_name().to_string_lossy().parse().is_ok_and(&is_used));
        let describe = |file: std::fs::DirEntry| {
            let facts = file.metadata().ok()?;
            Some((facts.modified().ok()?.elapsed().unwrap_or_default(), facts.len(), file.path()))
        };
        let (mut unused, mut bytes): (Vec<_>, _) = (unused.filter_map(describe).collect(), 0);
        unused.sort_unstable();
        for (age, length, path) in unused {
            bytes += length;
            if bytes > UNUSED_BYTES || age > UNUSED_FOR {
                _ = std::fs::remove_file(path);
            }
        }
    }
}
