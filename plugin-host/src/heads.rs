//! The host side of the WIT's `http` interface: a plugin's view of a request and its response.

use std::net::{IpAddr, Ipv4Addr};

use http::header::{CONTENT_LENGTH, HOST};
use http::request::Parts;
use http::uri::PathAndQuery;
use http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode};
use selvedge_net::{Response, fields};
use wasmtime::component::Resource;

use crate::bindings::selvedge::plugin::http::{self as wit, Error, Field};
use crate::guest::Guest;

pub(crate) const MAX_HEAD_BYTES: usize = 64 * 1024;
const MAX_FIELDS: usize = 256;

/// A request's head, and where it came from.
pub struct Visit {
    /// Without `Host` and hop-by-hop fields.
    pub head: Parts,
    /// The host in lower case, with its port unless that is the scheme's own.
    pub authority: HeaderValue,
    pub https: bool,
    pub client: IpAddr,
    /// What rules and filters have put into the cache key besides the URL.
    pub keyed: Vec<u8>,
    /// The values of the profile fields that come from tables.
    pub looked_up: Vec<(selvedge_model::Name, String)>,
}

impl Visit {
    /// No header's value has a carriage return, so the part cannot be taken for what a rule has added.
    pub fn extend_key(keyed: &mut Vec<u8>, part: &str) {
        keyed.extend_from_slice(format!("\r{}:{part}", part.len()).as_bytes());
    }

    pub fn authority(&self) -> &str {
        self.authority.to_str().unwrap_or_default()
    }

    pub fn host(&self) -> &str {
        self.authority().split(':').next().unwrap_or_default()
    }

    pub fn target(&self) -> &str {
        self.head.uri.path_and_query().map_or("/", PathAndQuery::as_str)
    }
}

/// The heads are swapped in for the length of a call, so a filter copies only the fields that it asks for.
pub(crate) struct Heads {
    pub visit: Visit,
    pub answered: bool,
    /// A transform has begun to write.
    pub sent: bool,
    pub status: StatusCode,
    pub response: HeaderMap,
    pub allowance: Allowance,
}

impl Default for Heads {
    fn default() -> Self {
        let (head, ()) = http::Request::new(()).into_parts();
        let authority = HeaderValue::from_static("");
        let visit = Visit {
            head,
            authority,
            https: false,
            client: Ipv4Addr::UNSPECIFIED.into(),
            keyed: Vec::new(),
            looked_up: Vec::new(),
        };
        Self {
            visit,
            answered: false,
            sent: false,
            status: StatusCode::OK,
            response: HeaderMap::new(),
            allowance: Allowance::default(),
        }
    }
}

/// Counts the bytes that one call has added to a head.
#[derive(Default)]
pub(crate) struct Allowance(usize);

impl Allowance {
    fn spend(&mut self, bytes: usize) -> Result<(), Error> {
        self.0 = Some(self.0 + bytes).filter(|&spent| spent <= MAX_HEAD_BYTES).ok_or(Error::TooLarge)?;
        Ok(())
    }

    /// A field that may be added to `headers`.
    pub fn field(
        &mut self,
        headers: &HeaderMap,
        name: &str,
        value: Vec<u8>,
    ) -> Result<(HeaderName, HeaderValue), Error> {
        let name = changeable(name)?;
        if headers.len() >= MAX_FIELDS {
            return Err(Error::TooLarge);
        }
        self.spend(name.as_str().len() + value.len())?;
        // HTTP/2 forbids the white space that HTTP/1.1 ignores.
        Ok((name, HeaderValue::from_bytes(value.trim_ascii()).map_err(|_| Error::Invalid)?))
    }
}

fn changeable(name: &str) -> Result<HeaderName, Error> {
    let name = HeaderName::try_from(name).map_err(|_| Error::Invalid)?;
    let ours = matches!(name, HOST | CONTENT_LENGTH) || fields::is_hop_by_hop(&name) || fields::is_internal(&name);
    if ours { Err(Error::Forbidden) } else { Ok(name) }
}

pub(crate) fn final_status(status: u16) -> Result<StatusCode, Error> {
    StatusCode::from_u16(status).ok().filter(|_| (200..600).contains(&status)).ok_or(Error::Invalid)
}

/// `None` if it is not a valid response, or has a body of more than `limit` bytes.
pub(crate) fn respond(answer: wit::Answer, limit: usize) -> Option<Response> {
    let mut response = Response::new(Some(answer.body).filter(|body| body.len() <= limit)?.into());
    (*response.status_mut(), *response.headers_mut()) =
        (final_status(answer.status).ok()?, header_map(answer.headers)?);
    Some(response)
}

/// Without the fields that are the host's to set.
pub(crate) fn header_map(fields: Vec<Field>) -> Option<HeaderMap> {
    let (mut headers, mut allowance) = (HeaderMap::new(), Allowance::default());
    for (name, value) in fields {
        match allowance.field(&headers, &name, value) {
            Ok((name, value)) => drop(headers.try_append(name, value).ok()?),
            Err(Error::Forbidden) => {}
            Err(_) => return None,
        }
    }
    Some(headers)
}

impl Heads {
    pub fn begin_call(&mut self, answered: bool) {
        (self.answered, self.sent, self.allowance) = (answered, false, Allowance::default());
    }

    fn unanswered(&mut self) -> Result<(&mut Parts, &mut Allowance), Error> {
        if self.answered { Err(Error::TooLate) } else { Ok((&mut self.visit.head, &mut self.allowance)) }
    }

    fn request_fields(&self) -> &HeaderMap {
        &self.visit.head.headers
    }

    fn request_fields_mut(&mut self) -> Result<(&mut HeaderMap, &mut Allowance), Error> {
        self.unanswered().map(|(head, allowance)| (&mut head.headers, allowance))
    }

    fn response_fields(&self) -> &HeaderMap {
        &self.response
    }

    fn response_fields_mut(&mut self) -> Result<(&mut HeaderMap, &mut Allowance), Error> {
        if self.sent { Err(Error::TooLate) } else { Ok((&mut self.response, &mut self.allowance)) }
    }
}

/// The methods that the two resources have in common.
macro_rules! header_methods {
    ($resource:ty, $fields:ident, $fields_mut:ident) => {
        fn header(&mut self, _: Resource<$resource>, name: String) -> Option<Vec<u8>> {
            self.heads.$fields().get(name).map(|value| value.as_bytes().to_vec())
        }

        fn headers(&mut self, _: Resource<$resource>) -> Vec<Field> {
            self.heads.$fields().iter().map(|(name, value)| (name.to_string(), value.as_bytes().to_vec())).collect()
        }

        fn set_header(&mut self, _: Resource<$resource>, name: String, value: Vec<u8>) -> Result<(), Error> {
            let (headers, allowance) = self.heads.$fields_mut()?;
            let (name, value) = allowance.field(headers, &name, value)?;
            headers.try_insert(name, value).map(drop).map_err(|_| Error::TooLarge)
        }

        fn append_header(&mut self, _: Resource<$resource>, name: String, value: Vec<u8>) -> Result<(), Error> {
            let (headers, allowance) = self.heads.$fields_mut()?;
            let (name, value) = allowance.field(headers, &name, value)?;
            headers.try_append(name, value).map(drop).map_err(|_| Error::TooLarge)
        }

        fn remove_header(&mut self, _: Resource<$resource>, name: String) -> Result<(), Error> {
            self.heads.$fields_mut()?.0.remove(changeable(&name)?);
            Ok(())
        }

        fn drop(&mut self, _: Resource<$resource>) -> wasmtime::Result<()> {
            Ok(())
        }
    };
}

impl wit::Host for Guest {}

impl wit::HostRequest for Guest {
    fn method(&mut self, _: Resource<wit::Request>) -> String {
        self.heads.visit.head.method.to_string()
    }

    fn set_method(&mut self, _: Resource<wit::Request>, method: String) -> Result<(), Error> {
        let (head, allowance) = self.heads.unanswered()?;
        allowance.spend(method.len())?;
        let method = method.parse().ok().filter(|method| method != Method::CONNECT).ok_or(Error::Invalid)?;
        // The client expects a body or none by the method that it sent.
        if (method == Method::HEAD) != (head.method == Method::HEAD) {
            return Err(Error::Forbidden);
        }
        head.method = method;
        Ok(())
    }

    fn target(&mut self, _: Resource<wit::Request>) -> String {
        self.heads.visit.target().to_owned()
    }

    fn set_target(&mut self, _: Resource<wit::Request>, target: String) -> Result<(), Error> {
        let (head, allowance) = self.heads.unanswered()?;
        allowance.spend(target.len())?;
        let parsed = PathAndQuery::try_from(target.as_str()).ok().filter(|_| target.starts_with('/'));
        head.uri = parsed.ok_or(Error::Invalid)?.into();
        Ok(())
    }

    fn authority(&mut self, _: Resource<wit::Request>) -> String {
        self.heads.visit.authority().to_owned()
    }

    fn is_https(&mut self, _: Resource<wit::Request>) -> bool {
        self.heads.visit.https
    }

    fn client_address(&mut self, _: Resource<wit::Request>) -> String {
        self.heads.visit.client.to_string()
    }

    fn extend_cache_key(&mut self, _: Resource<wit::Request>, part: String) -> Result<(), Error> {
        self.heads.unanswered()?.1.spend(part.len() + 8)?;
        Visit::extend_key(&mut self.heads.visit.keyed, &part);
        Ok(())
    }

    header_methods!(wit::Request, request_fields, request_fields_mut);
}

impl wit::HostResponse for Guest {
    fn status(&mut self, _: Resource<wit::Response>) -> u16 {
        self.heads.status.as_u16()
    }

    fn set_status(&mut self, _: Resource<wit::Response>, status: u16) -> Result<(), Error> {
        self.heads.response_fields_mut()?;
        self.heads.status = final_status(status)?;
        Ok(())
    }

    header_methods!(wit::Response, response_fields, response_fields_mut);
}
