//! ISO/IEC 23009-1: representations with a `SegmentTemplate` or a `SegmentList`, in the first period or in a live one's last.

use std::time::SystemTime;

use roxmltree::{Document, Node};
use url::Url;

use crate::{Listing, MAX_SEGMENTS, Segment, Track};

const MAX_TRACKS: usize = 50;
/// Of a live track that has no timeline, so many of the newest segments are listed.
const NEWEST: u64 = 10;

fn children<'a>(node: Node<'a, 'a>, name: &'static str) -> impl DoubleEndedIterator<Item = Node<'a, 'a>> {
    node.children().filter(move |child| child.tag_name().name() == name)
}

/// Of a duration like PT1H2M3.5S.
fn seconds(text: &str) -> Option<f64> {
    let (days, time) = text.strip_prefix('P')?.split_once('T').unwrap_or((&text[1..], ""));
    let sum = |text: &str, units: &[(char, f64)]| {
        let part = |part: &str| {
            units.iter().find_map(|(unit, size)| Some(part.strip_suffix(*unit)?.parse::<f64>().ok()? * size))
        };
        text.split_inclusive(char::is_alphabetic).map(part).sum::<Option<f64>>()
    };
    Some(
        sum(days, &[('Y', 31_536_000.0), ('M', 2_592_000.0), ('D', 86_400.0)])?
            + sum(time, &[('H', 3600.0), ('M', 60.0), ('S', 1.0)])?,
    )
}

struct Representation<'a> {
    node: Node<'a, 'a>,
    base: Url,
    /// How many seconds the period has, so far if it is live.
    length: Option<f64>,
    is_live: bool,
}

impl<'a> Representation<'a> {
    /// Its own first, and then those that it inherits from.
    fn descriptions(&self) -> impl Iterator<Item = Node<'a, 'a>> + use<'a> {
        self.node.ancestors().flat_map(|node| children(node, "SegmentTemplate").chain(children(node, "SegmentList")))
    }

    fn text(&self, name: &str) -> Option<&'a str> {
        self.descriptions().find_map(|node| node.attribute(name))
    }

    fn number(&self, name: &str) -> Option<u64> {
        self.text(name)?.parse().ok()
    }

    fn fill(&self, template: &str, number: u64, time: u64) -> Option<Url> {
        let piece = |(at, piece): (usize, &str)| {
            let (name, format) = piece.split_once('%').unwrap_or((piece, ""));
            let width = format.trim_end_matches('d').parse().unwrap_or(0).min(30);
            Some(match name {
                _ if at % 2 == 0 => piece.to_owned(),
                "" => "$".to_owned(),
                "RepresentationID" => format!("{:.200}", self.node.attribute("id")?),
                "Bandwidth" => format!("{:0>width$.30}", self.node.attribute("bandwidth")?),
                "Number" => format!("{number:0width$}"),
                "Time" => format!("{time:0width$}"),
                _ => return None,
            })
        };
        let filled = Some(template).filter(|template| template.len() <= 1000)?.split('$').enumerate().map(piece);
        self.base.join(&filled.collect::<Option<String>>()?).ok()
    }

    /// Each segment's place from 0, its start and its length, in the track's own units.
    fn times(&self, scale: f64, most: usize) -> Option<Vec<(u64, u64, u64)>> {
        let (offset, span) =
            (self.number("presentationTimeOffset").unwrap_or(0), self.length.map(|length| (length * scale) as u64));
        let Some(timeline) = self.descriptions().find_map(|node| children(node, "SegmentTimeline").next()) else {
            let step = self.number("duration").filter(|step| *step > 0)?;
            let count = span
                .filter(|_| self.text("media").is_some())
                .map(|span| if self.is_live { span / step } else { span.div_ceil(step) });
            let first = count.filter(|_| self.is_live).map_or(0, |count| count.saturating_sub(NEWEST));
            return Some(
                (first..count.unwrap_or(u64::MAX))
                    .take(most)
                    .map(|at| (at, offset.saturating_add(at.saturating_mul(step)), step))
                    .collect(),
            );
        };
        let (mut all, mut time, mut count) = (std::collections::VecDeque::new(), 0_u64, 0_u64);
        for run in children(timeline, "S") {
            let number = |name| run.attribute(name).and_then(|text| text.parse::<u64>().ok());
            let (start, step) = (number("t").unwrap_or(time), number("d").filter(|step| *step > 0)?);
            let next = || {
                run.next_sibling_element()
                    .and_then(|next| next.attribute("t")?.parse().ok())
                    .or(span?.checked_add(offset))
            };
            let length = if run.attribute("r") == Some("-1") {
                next()?.saturating_sub(start) / step
            } else {
                number("r").unwrap_or(0).checked_add(1)?
            };
            // A live one loses its oldest, but only so many in all that the work stays bounded.
            let kept = if self.is_live {
                length.saturating_sub(if all.len() < most { most as u64 } else { NEWEST })..length
            } else {
                0..length.min((most - all.len()) as u64)
            };
            (time, count) = (start.checked_add(length.checked_mul(step)?)?, count.checked_add(length)?);
            all.extend(kept.map(|at| (count - length + at, start + at * step, step)));
            all.drain(..all.len().saturating_sub(most));
        }
        Some(all.into())
    }

    fn track(&self, most: usize) -> Option<Track> {
        let (scale, first) =
            (self.number("timescale").unwrap_or(1).max(1) as f64, self.number("startNumber").unwrap_or(1));
        let (template, own) = (self.text("media"), self.descriptions().next()?);
        let listed: Vec<_> = children(own, "SegmentURL").collect();
        let segment = |(at, time, length): (u64, u64, u64)| {
            let (url, bytes) = match template {
                Some(template) => (self.fill(template, first.checked_add(at)?, time)?, None),
                None => {
                    let listed = listed.get(at as usize)?;
                    let range = |(first, last): (&str, &str)| {
                        Some(first.parse().ok()?..last.parse::<u64>().ok()?.checked_add(1)?)
                    };
                    (
                        self.base.join(listed.attribute("media").unwrap_or_default()).ok()?,
                        listed.attribute("mediaRange").and_then(|it| range(it.split_once('-')?)),
                    )
                }
            };
            let place = if template.is_some_and(|template| template.contains("$Time")) {
                time
            } else {
                first.checked_add(at)?
            };
            Some(Segment { place, url, seconds: length as f64 / scale, bytes })
        };
        let source = children(own, "Initialization").find_map(|node| node.attribute("sourceURL"));
        Some(Track {
            bandwidth: self.node.attribute("bandwidth").and_then(|bits| bits.parse().ok()).unwrap_or(0),
            initialization: self.text("initialization").or(source).and_then(|template| self.fill(template, 0, 0)),
            segments: self.times(scale, most)?.into_iter().map_while(segment).collect(),
        })
    }
}

pub(crate) fn read(text: &str, base: &Url, now: SystemTime) -> Option<Listing> {
    let document = Document::parse(text).ok()?;
    let root = Some(document.root_element()).filter(|root| root.tag_name().name() == "MPD")?;
    let (is_live, mut periods) = (root.attribute("type") == Some("dynamic"), children(root, "Period"));
    let period = if is_live { periods.next_back() } else { periods.next() }?;
    let length = match is_live {
        true => {
            let began =
                root.attribute("availabilityStartTime").and_then(|time| humantime::parse_rfc3339_weak(time).ok());
            began
                .and_then(|began| now.duration_since(began).ok())
                .map(|age| age.as_secs_f64() - period.attribute("start").and_then(seconds).unwrap_or(0.0))
        }
        false => period.attribute("duration").or(root.attribute("mediaPresentationDuration")).and_then(seconds),
    };
    let nodes: Vec<_> =
        children(period, "AdaptationSet").flat_map(|set| children(set, "Representation")).take(MAX_TRACKS).collect();
    let track = |node: &Node<'_, '_>| {
        let bases: Vec<_> = node.ancestors().filter_map(|node| children(node, "BaseURL").next()?.text()).collect();
        let base = bases.iter().rev().try_fold(base.clone(), |base, more| {
            base.join(more.trim()).ok().filter(|base| base.as_str().len() <= 4096)
        })?;
        Representation { node: *node, base, length, is_live }.track(MAX_SEGMENTS / nodes.len())
    };
    Some(Listing { variants: Vec::new(), tracks: nodes.iter().filter_map(track).collect(), is_live })
}
