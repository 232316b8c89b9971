//! Writing a reply, with its names compressed.

use selvedge_zone::{kind, name};
use smallvec::SmallVec;

use crate::query::{CLASS_IN, HEADER};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Section {
    Answer = 1,
    Authority,
    Additional,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Code {
    NoError,
    FormErr,
    ServFail,
    NxDomain,
    NotImp,
    Refused,
    YxDomain,
    BadVers = 16,
}

pub(crate) const AUTHORITATIVE: u8 = 0x04;
const TRUNCATED: u8 = 0x02;
/// How many places are looked at for a name to point to.
const MAX_TARGETS: usize = 64;

pub(crate) struct Reply<'a> {
    pub bytes: &'a mut Vec<u8>,
    question: &'a [u8],
    /// Without the OPT record.
    limit: usize,
    /// Where labels after the question start.
    targets: SmallVec<[u16; MAX_TARGETS]>,
}

impl<'a> Reply<'a> {
    /// `name` is that of the query's question, or empty if that cannot be read.
    #[inline]
    pub fn start(bytes: &'a mut Vec<u8>, query: &[u8], name: &'a [u8], limit: usize) -> Self {
        const RESPONSE: u8 = 0x80;
        // The opcode and RD are kept, and so is CD.
        let header = [
            query[0],
            query[1],
            RESPONSE | (query[2] & 0x79),
            query[3] & 0x10,
            0,
            u8::from(!name.is_empty()),
            0,
            0,
            0,
            0,
            0,
            0,
        ];
        bytes.clear();
        bytes.extend_from_slice(&header);
        bytes.extend_from_slice(&query[HEADER..HEADER + if name.is_empty() { 0 } else { name.len() + 4 }]);
        Self { bytes, question: name, limit, targets: SmallVec::new() }
    }

    #[inline]
    pub fn count(&self, section: Section) -> u16 {
        let at = 4 + 2 * section as usize;
        u16::from_be_bytes([self.bytes[at], self.bytes[at + 1]])
    }

    #[inline]
    pub fn set_count(&mut self, section: Section, count: u16) {
        self.bytes[4 + 2 * section as usize..][..2].copy_from_slice(&count.to_be_bytes());
    }

    fn is_at(&self, mut at: usize, name: &[u8]) -> bool {
        name::and_parents(name).all(|rest| {
            if self.bytes[at] >= 0xc0 {
                at = usize::from(u16::from_be_bytes([self.bytes[at], self.bytes[at + 1]]) & 0x3fff);
            }
            let (start, label) = (at, &rest[..=usize::from(rest[0])]);
            at += label.len();
            self.bytes.get(start..at).is_some_and(|written| written.eq_ignore_ascii_case(label))
        })
    }

    fn name(&mut self, name: &[u8]) {
        let known = self.targets.len();
        for rest in name::and_parents(name) {
            let in_question = name::and_parents(self.question)
                .find(|own| own.eq_ignore_ascii_case(rest))
                .map(|own| HEADER + self.question.len() - own.len());
            let elsewhere = || self.targets[..known].iter().map(|&at| usize::from(at)).find(|&at| self.is_at(at, rest));
            if let Some(at) = in_question.or_else(elsewhere).filter(|_| rest.len() > 1) {
                return self.bytes.extend_from_slice(&(0xc000 | at as u16).to_be_bytes());
            }
            if self.targets.len() < MAX_TARGETS && self.bytes.len() < 0x4000 && rest.len() > 1 {
                self.targets.push(self.bytes.len() as u16);
            }
            self.bytes.extend_from_slice(&rest[..=usize::from(rest[0])]);
        }
    }

    #[inline]
    pub fn is_full(&self) -> bool {
        self.bytes.len() > self.limit
    }

    /// Sections are written in order.
    #[inline]
    pub fn record(&mut self, section: Section, owner: &[u8], kind: u16, ttl: u32, data: &[u8]) {
        if self.is_full() {
            return;
        } else if owner.len() > 1 && (owner == self.question || owner.eq_ignore_ascii_case(self.question)) {
            self.bytes.extend_from_slice(&[0xc0, HEADER as u8]);
        } else {
            self.name(owner);
        }
        let ([k0, k1], [c0, c1], [t0, t1, t2, t3], [l0, l1]) =
            (kind.to_be_bytes(), CLASS_IN.to_be_bytes(), ttl.to_be_bytes(), (data.len() as u16).to_be_bytes());
        self.bytes.extend_from_slice(&[k0, k1, c0, c1, t0, t1, t2, t3, l0, l1]);
        match kind::names_in(kind).filter(|_| kind::is_compressible(kind)) {
            None => self.bytes.extend_from_slice(data),
            Some(layout) => self.data_with_names(data, layout),
        }
        self.set_count(section, self.count(section) + 1);
    }

    fn data_with_names(&mut self, data: &[u8], (before, names): (usize, usize)) {
        let (start, (head, mut rest)) = (self.bytes.len(), data.split_at(before));
        self.bytes.extend_from_slice(head);
        for _ in 0..names {
            let name = name::first(rest).unwrap_or_default();
            self.name(name);
            rest = &rest[name.len()..];
        }
        self.bytes.extend_from_slice(rest);
        let length = (self.bytes.len() - start) as u16;
        self.bytes[start - 2..start].copy_from_slice(&length.to_be_bytes());
    }

    /// Returns what takes it back to how it is now, if what is added then does not fit.
    pub fn mark(&self) -> impl FnOnce(&mut Reply<'_>) + use<> {
        let (length, count, targets) = (self.bytes.len(), self.count(Section::Additional), self.targets.len());
        move |reply| {
            if reply.is_full() {
                reply.bytes.truncate(length);
                reply.targets.truncate(targets);
                reply.set_count(Section::Additional, count);
            }
        }
    }

    /// Leaves only the question, which has the client ask again over TCP.
    pub fn truncate(&mut self) {
        self.bytes.truncate(HEADER + if self.question.is_empty() { 0 } else { self.question.len() + 4 });
        self.bytes[6..HEADER].fill(0);
        self.bytes[2] |= TRUNCATED;
    }
}
