//! Route patterns and the site file's reader.

use proptest::prelude::*;
use selvedge_model::{Digest, PathPattern, RoutePath, site_file};

fn glob(pattern: &[u8], path: &[u8]) -> bool {
    match pattern.split_first() {
        None => path.is_empty(),
        Some((b'*', rest)) => (0..=path.len()).any(|skip| glob(rest, &path[skip..])),
        Some((first, rest)) => path.first() == Some(first) && glob(rest, &path[1..]),
    }
}

proptest! {
    #![proptest_config(super::seeded())]

    #[test]
    fn a_pattern_matches_as_a_backtracking_matcher_would(pattern in "/[ab*]{0,6}", path in "/[ab]{0,7}") {
        prop_assert_eq!(pattern.parse::<PathPattern>().unwrap().matches(path.as_bytes()), glob(pattern.as_bytes(), path.as_bytes()));
    }

    #[test]
    fn dot_segments_resolve_as_a_url_parser_resolves_them(path in "(/(a|b|\\.|\\.\\.|%2e|\\.%2E|\\.a)){1,6}/?") {
        let read = RoutePath::new(&path);
        let url = url::Url::parse(&format!("http://a.test{path}")).unwrap();
        prop_assert_eq!(read.resolved.as_deref().unwrap_or(&read.decoded), url.path().as_bytes());
    }

    #[test]
    fn a_damaged_site_file_gives_a_site_or_an_error_that_is_inside_it(at in 0..330_usize, cut in 0..6_usize, junk in "[\"'=\\[\\]{}.,#\n\ré0a]{0,3}") {
        let mut text = include_str!("../data/small-site.toml").to_owned();
        text.replace_range(at.min(text.len())..(at + cut).min(text.len()), &junk);
        match site_file::parse(&text, |path, _| Ok(Digest::of(path).to_string())) {
            Ok(site) => prop_assert!(site.check().is_ok()),
            Err(error) => prop_assert!(text.get(error.span.clone()).is_some() && !error.message.is_empty(), "{error:?}"),
        }
    }
}
