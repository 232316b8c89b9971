//! Changes to the cookies and other headers of requests and responses.

use selvedge_sdk::http::HeaderName;
use selvedge_sdk::{Request, Response, Result};

/// Removes the cookies of this name, and returns their values. The others are left in one header.
pub fn take_cookies(request: &mut Request, name: &str) -> Result<Vec<Vec<u8>>> {
    let (headers, mut taken, mut kept) = (request.headers(), Vec::new(), Vec::new());
    for pair in headers.get_all("cookie").iter().flat_map(|line| line.as_bytes().split(|&byte| byte == b';')) {
        let pair = pair.trim_ascii();
        match pair.strip_prefix(name.as_bytes()).and_then(|rest| rest.trim_ascii_start().strip_prefix(b"=")) {
            Some(value) => taken.push(value.trim_ascii_start().to_vec()),
            None => kept.extend(Some(pair).filter(|pair| !pair.is_empty())),
        }
    }
    if kept.is_empty() {
        request.remove_header("cookie")?;
    } else {
        request.set_header("cookie", kept.join(b"; ".as_slice()))?;
    }
    Ok(taken)
}

/// Servers in the manner of CGI read `x_user` and `x.user` as `x-user`.
pub fn remove_spellings(request: &mut Request, name: &HeaderName) -> Result<()> {
    let plain = |name: &HeaderName| name.as_str().replace(['_', '.'], "-");
    let (headers, wanted) = (request.headers(), plain(name));
    Ok(headers.keys().filter(|sent| plain(sent) == wanted).try_for_each(|sent| request.remove_header(sent))?)
}

/// The edge has stored its copy by now. Caches beyond it do not know what that was keyed by.
pub fn keep_from_shared_caches(response: &mut Response) -> Result<()> {
    let (headers, mut kept) = (response.headers(), vec!["private"]);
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
    response.remove_header("cdn-cache-control")?;
    response.remove_header("surrogate-control")?;
    Ok(response.set_header("cache-control", kept.join(", "))?)
}
