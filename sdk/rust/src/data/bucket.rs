//! Objects. One call reads or writes up to 16 MiB.

use super::{Result, Span};
use crate::bindings::selvedge::plugin::objects as host;
pub use crate::bindings::selvedge::plugin::objects::{Condition, Info as ObjectInfo, Object};

/// By its name.
#[derive(Clone, Copy, Debug)]
pub struct Bucket<'a>(pub &'a str);

impl Bucket<'_> {
    pub fn get(self, name: &str) -> Result<Option<Object>> {
        Ok(host::get(self.0, name, 0, None)?)
    }

    /// With as much of that part as it has.
    pub fn get_range(self, name: &str, range: std::ops::Range<u64>) -> Result<Option<Object>> {
        Ok(host::get(self.0, name, range.start, Some(range.end.saturating_sub(range.start)))?)
    }

    pub fn info(self, name: &str) -> Result<Option<ObjectInfo>> {
        Ok(self.get_range(name, 0..0)?.map(|object| object.info))
    }

    pub fn list(self, span: Span) -> impl Iterator<Item = Result<ObjectInfo>> {
        span.pages(1000, move |span| Ok(host::browse(self.0, span).map(|page| (page.objects, page.next))?))
    }

    /// Its type goes by the name's extension.
    pub fn put(self, name: &str, content: impl AsRef<[u8]>) -> Result<ObjectInfo> {
        self.put_with(name, content, None, None)
    }

    pub fn put_with(
        self,
        name: &str,
        content: impl AsRef<[u8]>,
        content_type: Option<&str>,
        only_if: Option<&Condition>,
    ) -> Result<ObjectInfo> {
        Ok(host::put(self.0, name, content.as_ref(), content_type, only_if)?)
    }

    pub fn delete(self, name: &str, only_if: Option<&Condition>) -> Result<()> {
        Ok(host::remove(self.0, name, only_if)?)
    }

    /// Adds up to 1 MiB in one piece, whoever else does so, and makes the object if need be. Returns the offset.
    pub fn append(self, name: &str, record: impl AsRef<[u8]>) -> Result<u64> {
        Ok(host::append(self.0, name, record.as_ref())?)
    }
}
