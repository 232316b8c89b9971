//! A cache miss as it travels over the link: the request for the origin, with two fields that say what it is.

use http::header::HOST;
use http::request::Parts;
use http::{HeaderName, HeaderValue, Uri};
use selvedge_cache::Key;
use selvedge_link::Channel;
use selvedge_link::calls::Call;
use selvedge_model::{Position, SiteId};
use selvedge_net::{Body, Request};

const FILL: HeaderName = HeaderName::from_static("selvedge-fill");
const KEY: HeaderName = HeaderName::from_static("selvedge-key");
/// On every response that a parent stands behind. Without it, the child goes to the origin itself.
pub(crate) const SERVED: HeaderName = HeaderName::from_static("selvedge-served");

/// The route is named by its place in a site version. The parent takes the origin from its own copy of that.
pub(crate) struct Fill {
    pub site: SiteId,
    pub version: u64,
    pub route: usize,
    /// The child's place in the purge log.
    pub position: Position,
}

impl Fill {
    pub fn request(&self, key: &Key, visitor: &Parts) -> anyhow::Result<Request> {
        let Self { site, version, route, position: Position { epoch, number } } = self;
        let mut request = Channel::request(Call::Fill, "", Body::empty())?;
        let headers = request.headers_mut();
        headers.clone_from(&visitor.headers);
        headers.remove(HOST);
        headers.insert(FILL, format!("{site} {version} {route} {epoch} {number}").try_into()?);
        headers.insert(KEY, key.as_str().try_into()?);
        Ok(request)
    }

    /// Turns `request` back into the one for the origin. Also returns the child's key and the URL in it.
    pub fn take(request: &mut Parts) -> Option<(Self, HeaderValue, Uri)> {
        let (fill, key) = (request.headers.remove(FILL)?, request.headers.remove(KEY)?);
        let mut words = fill.to_str().ok()?.split(' ');
        let site = words.next()?.parse().ok()?;
        let mut number = || words.next()?.parse::<u64>().ok();
        let (version, route) = (number()?, usize::try_from(number()?).ok()?);
        let position = Position { epoch: number()?, number: number()? };
        let url = Uri::try_from(key.as_bytes().splitn(2, |&byte| byte == b' ').nth(1)?).ok()?;
        request.headers.insert(HOST, url.authority()?.as_str().try_into().ok()?);
        request.uri = url.path_and_query()?.clone().into();
        Some((Self { site, version, route, position }, key, url))
    }
}
