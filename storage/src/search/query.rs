//! From what a visitor has typed to a query. Any text is valid, and none of it reaches tantivy's own syntax.

use std::collections::BTreeMap;

use tantivy::Term;
use tantivy::query::{AllQuery, BooleanQuery, BoostQuery, ConstScoreQuery, Occur, PhraseQuery, Query, TermQuery};
use tantivy::schema::IndexRecordOption;
use tantivy::tokenizer::TextAnalyzer;

use super::{FACETS, TEXT, TITLE};

/// Further ones are ignored.
const MAX_WORDS: usize = 32;
const TITLE_WEIGHT: f32 = 2.0;

/// Each word or phrase, with whether it had quotes and whether a minus.
fn clauses(text: &str) -> Vec<(&str, bool, bool)> {
    let (mut all, mut is_negated) = (Vec::new(), false);
    for (piece, is_quoted) in text.split(['"', '“', '”', '„']).zip([false, true].into_iter().cycle()) {
        if is_quoted {
            all.push((piece, true, is_negated));
        } else {
            is_negated = piece == "-" || piece.ends_with(" -");
            all.extend(
                piece.split_whitespace().map(|word| (word, false, word.starts_with('-') && !word.starts_with("--"))),
            );
        }
    }
    all
}

fn anywhere(words: &[String]) -> Box<dyn Query> {
    let within = |field| -> Box<dyn Query> {
        match words {
            [only] => Box::new(TermQuery::new(Term::from_field_text(field, only), IndexRecordOption::WithFreqs)),
            _ => Box::new(PhraseQuery::new(words.iter().map(|word| Term::from_field_text(field, word)).collect())),
        }
    };
    Box::new(BooleanQuery::union(vec![Box::new(BoostQuery::new(within(TITLE), TITLE_WEIGHT)), within(TEXT)]))
}

pub fn build(analyzer: &TextAnalyzer, text: &str, filters: &BTreeMap<String, Vec<String>>) -> BooleanQuery {
    let (mut analyzer, mut left, mut is_alternative) = (analyzer.clone(), MAX_WORDS, false);
    let (mut groups, mut all) = (Vec::<Vec<Box<dyn Query>>>::new(), Vec::new());
    for (clause, is_quoted, is_negated) in clauses(&super::composed(text)) {
        if clause == "OR" && !is_quoted {
            is_alternative = true;
            continue;
        }
        let mut words = Vec::new();
        analyzer.token_stream(clause).process(&mut |token| words.push(token.text.clone()));
        words.truncate(left);
        left -= words.len();
        match groups.last_mut() {
            _ if words.is_empty() => continue,
            _ if is_negated => all.push((Occur::MustNot, anywhere(&words))),
            Some(group) if is_alternative => group.push(anywhere(&words)),
            _ => groups.push(vec![anywhere(&words)]),
        }
        is_alternative = false;
    }
    // No text finds everything, but signs alone find nothing.
    if groups.is_empty() && (text.trim().is_empty() || !all.is_empty()) {
        groups.push(vec![Box::new(AllQuery)]);
    } else if groups.is_empty() {
        return BooleanQuery::new(Vec::new());
    }
    all.extend(groups.into_iter().map(|group| (Occur::Must, Box::new(BooleanQuery::union(group)) as _)));
    for (name, values) in filters {
        let one = |value| {
            Box::new(TermQuery::new(
                Term::from_field_text(FACETS, &format!("{name}\0{value}")),
                IndexRecordOption::Basic,
            )) as _
        };
        all.push((
            Occur::Must,
            Box::new(ConstScoreQuery::new(Box::new(BooleanQuery::union(values.iter().map(one).collect())), 0.0)),
        ));
    }
    BooleanQuery::new(all)
}
