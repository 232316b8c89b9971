//! An aggregator: it asks many sources at once, and answers with what it has at the deadline.

use std::time::Duration;

use selvedge_sdk::http::{StatusCode, Uri};
use selvedge_sdk::{Aggregator, Answer, Coverage, Plan, Planned, Result, Source, aggregator, answer, setting};

aggregator!(WordCount);

struct WordCount;

impl Aggregator for WordCount {
    type Query = ();
    type Partial = usize;

    fn plan(_: &Uri) -> Result<Planned<()>> {
        let urls: Vec<String> = setting("sources")?.unwrap_or_default();
        let sources = urls.into_iter().map(Source::get).collect();
        Ok(Planned::Gather(Plan { sources, quality: 0.5, deadline: Duration::from_secs(1), query: () }))
    }

    fn map((): &(), _: usize, content: Vec<u8>) -> Result<usize> {
        Ok(String::from_utf8(content)?.split_whitespace().count())
    }

    fn reduce((): &(), one: usize, other: usize) -> usize {
        one + other
    }

    fn finish((): &(), words: Option<usize>, coverage: Coverage) -> Result<Answer> {
        let (words, counted, all) = (words.unwrap_or(0), coverage.contributed.len(), coverage.sources);
        Ok(answer(StatusCode::OK, format!("{words} words in {counted} of {all} sources\n")))
    }
}
