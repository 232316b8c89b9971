//! Downloading a backup. The file gets its name only once it has been read back whole.

use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result};
use http::Method;
use serde_json::json;

use super::Client;
use super::output::progress;

impl Client {
    pub(super) async fn back_up(&self, path: &Path) -> Result<()> {
        let cannot = || format!("cannot write {}", path.display());
        let mut file =
            tempfile::NamedTempFile::new_in(std::path::absolute(path)?.with_file_name("")).with_context(cannot)?;
        let bar = progress("Backing up".to_owned(), 0, "{spinner} {prefix}: {bytes}");
        let mut response = self.api.call(Method::POST, "backups").run(async |response| Ok(response)).await?;
        while let Some(piece) = response.chunk().await.context("the backup has broken off")? {
            file.write_all(&piece).with_context(cannot)?;
            bar.inc(piece.len() as u64);
        }
        file.as_file().sync_all().with_context(cannot)?;
        selvedge_control_plane::verify_backup(file.path())
            .context("the backup has broken off, and the control node's log says why")?;
        file.persist(path).with_context(cannot)?;
        let bytes = bar.position();
        drop(bar);
        let text = format!(
            "Wrote {} ({} KiB). Restoring it takes the master key, which is not in it.",
            path.display(),
            bytes.div_ceil(1024)
        );
        self.out.line(&json!({ "file": path, "bytes": bytes }), text)
    }
}
