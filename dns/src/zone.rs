//! A zone's records with an index, and the search of RFC 1034, 4.3.2.

use ahash::RandomState;
use hashbrown::HashTable;
use selvedge_zone::{Record, Records, kind, name};

use crate::proofs::Chain;

pub(crate) struct Zone {
    pub records: Records,
    /// In lower case.
    pub apex: Vec<u8>,
    nodes: HashTable<Node>,
    hasher: RandomState,
    /// Of a zone that came signed.
    pub chain: Option<Chain>,
}

/// A name that exists. All three places are in the packed records.
#[derive(Clone, Copy)]
struct Node {
    name: u32,
    start: u32,
    end: u32,
    flags: u8,
}

const DELEGATED: u8 = 1;
const REDIRECTED: u8 = 2;
/// It is below one of those two.
const HIDDEN: u8 = 4;

/// Records are packed.
#[derive(Clone, Copy)]
pub(crate) enum Found<'a, 'n> {
    Exact(&'a [u8]),
    /// With the closest name above that exists.
    Wildcard(&'a [u8], &'n [u8]),
    Absent(&'n [u8]),
    /// With the name that has the NS or DNAME records.
    Delegated(&'a [u8], &'n [u8]),
    Redirected(&'a [u8], &'n [u8]),
}

#[inline]
pub(crate) fn of_kind(packed: &[u8], kind: u16) -> impl Iterator<Item = Record<'_>> + Clone {
    Record::all(packed).skip_while(move |record| record.kind < kind).take_while(move |record| record.kind == kind)
}

#[inline]
pub(crate) fn has(packed: &[u8], kind: u16) -> bool {
    of_kind(packed, kind).next().is_some()
}

/// The packed records of each name, with where they start.
pub(crate) fn by_name(packed: &[u8]) -> impl Iterator<Item = (usize, &[u8])> {
    let mut end = 0;
    std::iter::from_fn(move || {
        let (start, owner) = (end, Record::first(&packed[end..])?.owner);
        end += Record::all(&packed[start..])
            .take_while(|it| it.owner.eq_ignore_ascii_case(owner))
            .map(|it| it.packed_length())
            .sum::<usize>();
        Some((start, &packed[start..end]))
    })
}

impl Zone {
    pub fn new(records: Records) -> Self {
        let (apex, chain) = (records.soa_record().owner.to_ascii_lowercase(), Chain::of(&records));
        let mut zone = Self {
            nodes: HashTable::with_capacity(by_name(records.packed()).count()),
            records: records.clone(),
            apex,
            hasher: RandomState::new(),
            chain,
        };
        for (start, own) in by_name(records.packed()).filter(|(_, own)| !has(own, kind::NSEC3)) {
            let flags =
                if has(own, kind::NS) && start > 0 { DELEGATED } else { u8::from(has(own, kind::DNAME)) * REDIRECTED };
            let owner = name::first(own).unwrap_or_default().to_ascii_lowercase();
            zone.insert(
                &owner,
                Node { name: start as u32, start: start as u32, end: (start + own.len()) as u32, flags },
            );
        }
        zone
    }

    /// A name above it that has no records exists too (RFC 8020). Returns its flags.
    fn insert(&mut self, name: &[u8], mut node: Node) -> u8 {
        if let Some(parent) = name::parent(name).filter(|_| name.len() > self.apex.len()) {
            let empty = Node { name: node.name + (name.len() - parent.len()) as u32, start: 0, end: 0, flags: 0 };
            if self.node(parent).map(|known| known.flags).unwrap_or_else(|| self.insert(parent, empty)) != 0 {
                node.flags |= HIDDEN;
            }
        }
        let (packed, hasher) = (self.records.packed(), &self.hasher);
        let rehash = |node: &Node| {
            hasher.hash_one(
                name::first(&packed[node.name as usize..]).unwrap_or_default().to_ascii_lowercase().as_slice(),
            )
        };
        self.nodes.insert_unique(hasher.hash_one(name), node, rehash).get().flags
    }

    #[inline]
    fn node(&self, name: &[u8]) -> Option<&Node> {
        let packed = self.records.packed();
        let is_it = |node: &Node| {
            packed[node.name as usize..]
                .get(..name.len())
                .is_some_and(|own| own == name || own.eq_ignore_ascii_case(name))
        };
        self.nodes.find(self.hasher.hash_one(name), is_it)
    }

    #[inline]
    fn packed(&self, node: &Node) -> &[u8] {
        &self.records.packed()[node.start as usize..node.end as usize]
    }

    /// Whatever is above it. Here and below, names are in lower case.
    pub fn at(&self, name: &[u8]) -> &[u8] {
        self.node(name).map_or(&[], |node| self.packed(node))
    }

    /// `name` is in the zone. A delegation's DS records are the parent's own.
    #[inline]
    pub fn find<'n>(&self, name: &'n [u8], kind: u16) -> Found<'_, 'n> {
        let Some((closest, node)) = name::and_parents(name).find_map(|above| Some((above, self.node(above)?))) else {
            return Found::Absent(name);
        };
        let is_own = |above: &[u8]| above.len() == name.len();
        if node.flags != 0 {
            let turns_away = |(above, node): &(&[u8], &Node)| {
                (node.flags & DELEGATED != 0 && !(is_own(above) && kind == kind::DS))
                    || (node.flags & REDIRECTED != 0 && !is_own(above))
            };
            match name::and_parents(closest)
                .map_while(|above| Some((above, self.node(above)?)))
                .filter(turns_away)
                .last()
            {
                Some((cut, node)) if node.flags & DELEGATED != 0 => return Found::Delegated(self.packed(node), cut),
                Some((cut, node)) => return Found::Redirected(self.packed(node), cut),
                None => {}
            }
        }
        if is_own(closest) {
            return Found::Exact(self.packed(node));
        }
        let wildcard: smallvec::SmallVec<[u8; 256]> = b"\x01*".iter().chain(closest).copied().collect();
        self.node(&wildcard).map_or(Found::Absent(closest), |node| Found::Wildcard(self.packed(node), closest))
    }
}
