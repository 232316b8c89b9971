//! A node's files. They hold keys, so only their owner may read them.

use std::fs::{DirBuilder, File, OpenOptions};
use std::io::ErrorKind::{InvalidData, UnexpectedEof};
use std::io::Write;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use parking_lot::{RwLock, RwLockWriteGuard};
use redb::{Database, DatabaseError, ReadableDatabase, ReadableTable, StorageError, TableDefinition, TableError};

pub fn create_dir(path: &Path) -> Result<()> {
    let created = DirBuilder::new().recursive(true).mode(0o700).create(path);
    created.with_context(|| format!("cannot create the folder {}", path.display()))
}

/// Replaces a file in one step that survives a crash.
pub fn write(path: &Path, contents: impl AsRef<[u8]>) -> Result<()> {
    let replace = || {
        let folder = path.parent().unwrap_or(Path::new("."));
        let mut file = tempfile::NamedTempFile::new_in(folder)?;
        file.write_all(contents.as_ref())?;
        file.as_file().sync_all()?;
        file.persist(path)?;
        File::open(folder)?.sync_all()
    };
    replace().with_context(|| format!("cannot write {}", path.display()))
}

/// `None` if there is no such file.
pub fn read(path: &Path) -> Result<Option<Vec<u8>>> {
    match std::fs::read(path) {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(None),
        other => other.map(Some).with_context(|| format!("cannot read {}", path.display())),
    }
}

pub fn check_format(path: &Path, found: u64, known: u64) -> Result<()> {
    ensure!(
        found <= known,
        "{} has format {found} and this selvedge reads up to {known}, so upgrade selvedge to use it",
        path.display()
    );
    Ok(())
}

/// A database that is opened anew after an error, because redb refuses all further work after one.
pub struct Db {
    path: PathBuf,
    format: u64,
    open: RwLock<Option<Database>>,
}

/// The file is there, but is not a database that can be read.
#[derive(Debug, thiserror::Error)]
#[error("{path} is damaged ({1})", path = .0.display())]
pub struct Damaged(PathBuf, String);

impl Db {
    /// Opens or creates one whose tables are laid out as version `format` says.
    pub fn open(path: &Path, format: u64) -> Result<Self> {
        Ok(Self { path: path.to_owned(), format, open: RwLock::new(Some(open_database(path, format)?)) })
    }

    pub fn with<T>(&self, work: impl FnOnce(&Database) -> Result<T>) -> Result<T> {
        let mut open = self.open.read();
        if open.is_none() {
            drop(open);
            let mut closed = self.open.write();
            if closed.is_none() {
                *closed = Some(open_database(&self.path, self.format)?);
            }
            open = RwLockWriteGuard::downgrade(closed);
        }
        let outcome = work(open.as_ref().context("the database is closed")?);
        drop(open);
        outcome.inspect_err(|_| *self.open.write() = None)
    }
}

fn open_database(path: &Path, format: u64) -> Result<Database> {
    const FORMAT: TableDefinition<(), u64> = TableDefinition::new("format");
    let cannot_open = || format!("cannot open {}", path.display());
    OpenOptions::new().create(true).append(true).mode(0o600).open(path).with_context(cannot_open)?;
    let database = match Database::builder().set_cache_size(16 << 20).create(path) {
        Err(DatabaseError::DatabaseAlreadyOpen) => {
            bail!("another selvedge process is using {}, so stop it or pass another --dir", path.display())
        }
        Err(DatabaseError::Storage(StorageError::Corrupted(why))) => bail!(Damaged(path.to_owned(), why)),
        Err(DatabaseError::Storage(StorageError::Io(why))) if matches!(why.kind(), InvalidData | UnexpectedEof) => {
            bail!(Damaged(path.to_owned(), why.to_string()))
        }
        other => other.with_context(cannot_open)?,
    };
    match database.begin_read()?.open_table(FORMAT) {
        Err(TableError::TableDoesNotExist(_)) => {
            let transaction = database.begin_write()?;
            transaction.open_table(FORMAT)?.insert((), format)?;
            transaction.commit()?;
        }
        table => check_format(path, table?.get(())?.map_or(format, |found| found.value()), format)?,
    }
    Ok(database)
}
