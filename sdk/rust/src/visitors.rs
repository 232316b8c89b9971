//! For filters that tell visitors apart, and must keep origins and other caches from mixing them up.

use crate::{Error, Request, Response};

impl Request<'_> {
    /// Removes the cookies of this name, and returns their values. The others are left in one header.
    pub fn take_cookies(&mut self, name: &str) -> Result<Vec<Vec<u8>>, Error> {
        let (headers, mut taken, mut kept) = (self.headers(), Vec::new(), Vec::new());
        for pair in headers.get_all("cookie").iter().flat_map(|line| line.as_bytes().split(|&byte| byte == b';')) {
            let pair = pair.trim_ascii();
            match pair.strip_prefix(name.as_bytes()).and_then(|rest| rest.trim_ascii_start().strip_prefix(b"=")) {
                Some(value) => taken.push(value.trim_ascii_start().to_vec()),
                None => kept.extend(Some(pair).filter(|pair| !pair.is_empty())),
            }
        }
        if kept.is_empty() {
            self.remove_header("cookie")?;
        } else {
            self.set_header("cookie", kept.join(b"; ".as_slice()))?;
        }
        Ok(taken)
    }

    /// Removes a header under every name that an origin may take for it: servers in the manner of CGI
    /// read `x_user` and `x.user` as `x-user`.
    pub fn remove_header_spellings(&mut self, name: impl AsRef<str>) -> Result<(), Error> {
        let plain = |name: &str| name.to_ascii_lowercase().replace(['_', '.'], "-");
        let (headers, wanted) = (self.headers(), plain(name.as_ref()));
        headers.keys().filter(|sent| plain(sent.as_str()) == wanted).try_for_each(|sent| self.remove_header(sent))
    }
}

impl Response<'_> {
    /// Makes it `private`, for a response filter. The edge has stored its copy by then, but caches beyond the edge do
    /// not know what that was keyed by.
    pub fn keep_from_shared_caches(&mut self) -> Result<(), Error> {
        let (headers, mut kept) = (self.headers(), vec!["private"]);
        let (lines, mut is_quoted) = (headers.get_all("cache-control"), false);
        let mut ends_directive = |letter| {
            is_quoted ^= letter == '"';
            letter == ',' && !is_quoted
        };
        for line in lines.iter().filter_map(|line| line.to_str().ok()) {
            kept.extend(line.split(&mut ends_directive).map(str::trim).filter(|directive| {
                let name = directive.split('=').next().unwrap_or_default().to_ascii_lowercase();
                !["", "public", "private", "s-maxage"].contains(&name.as_str())
            }));
        }
        self.remove_header("cdn-cache-control")?;
        self.remove_header("surrogate-control")?;
        self.set_header("cache-control", kept.join(", "))
    }
}
