//! Which zone a name is in, and what sites and challenges lay over it.

use selvedge_zone::{Record, kind, name};
use smallvec::SmallVec;

use crate::Dns;
use crate::catalog::{Claim, Claims, Hosted, Site};
use crate::pools::Pool;
use crate::zone::Found;

/// What the fleet lays over a name.
#[derive(Clone, Copy, Default)]
pub(crate) struct Overlay<'a> {
    pub target: Option<Target<'a>>,
    pub claims: Option<&'a Claims>,
}

#[derive(Clone, Copy)]
pub(crate) enum Target<'a> {
    /// Under the platform domain, the sites of several tenants may have the name.
    Sites(&'a Site, &'a Claims),
    Pool(&'a Pool),
}

impl<'a> Overlay<'a> {
    fn of(claims: Option<&'a Claims>) -> Self {
        let target = |claims: &'a Claims| {
            claims.iter().find_map(|(_, claim)| match claim {
                Claim::Site(site) => Some(Target::Sites(site, claims)),
                Claim::Pool(pool) => Some(Target::Pool(pool)),
                _ => None,
            })
        };
        Self { target: claims.and_then(target), claims }
    }

    pub fn texts(self) -> impl Iterator<Item = &'a [u8]> + Clone {
        self.claims
            .into_iter()
            .flat_map(|claims| claims.iter())
            .filter_map(|(_, claim)| if let Claim::Text(text) = claim { Some(text.as_slice()) } else { None })
    }

    /// An HTTPS record has browsers use only HTTPS.
    pub fn is_https_only(self) -> bool {
        let allows_http = |(_, claim): &(_, Claim)| matches!(claim, Claim::Site(site) if !site.is_https_only);
        matches!(self.target, Some(Target::Sites(_, claims)) if !claims.iter().any(allows_http))
    }
}

impl Dns {
    /// The zone with the longest name at or above `name`.
    #[inline]
    pub(crate) fn zone_of<'g>(&self, name: &[u8], guard: &'g impl papaya::Guard) -> Option<&'g Hosted> {
        name::and_parents(name).find_map(|above| self.catalog.zones.get(above, guard)).map(|hosted| &**hosted)
    }

    /// `found` is what a hosted zone has at the name. Its addresses stand unless the host has been switched to steering.
    pub(crate) fn overlay<'g>(
        &self,
        name: &[u8],
        found: Option<(&Hosted, Found<'_, '_>)>,
        guard: &'g impl papaya::Guard,
    ) -> Overlay<'g> {
        let (claims, parent) =
            (|name: &[u8]| Overlay::of(self.catalog.claims.get(name, guard)), name::parent(name).unwrap_or_default());
        let (mut overlay, mut host) = (claims(name), SmallVec::<[u8; 256]>::new());
        // A wildcard site also has the hosts that exist for their mail, but not names like `_dmarc`.
        let exists = matches!(found, Some((_, Found::Exact(_)))) && !name.starts_with(b"\x01*");
        if overlay.target.is_none() && !(exists && name.get(1) == Some(&b'_')) && overlay.texts().next().is_none() {
            let is_below_platform = found.is_some_and(|(hosted, _)| {
                hosted.is_platform && hosted.zone.as_ref().is_some_and(|zone| zone.apex == parent)
            });
            host.extend_from_slice(if is_below_platform { &name[..name.len() - parent.len()] } else { b"\x01*" });
            host.extend_from_slice(if is_below_platform { &[] } else { parent });
            overlay = Some(claims(&host)).filter(|wider| wider.target.is_some()).unwrap_or(overlay);
        }
        if let Some((hosted, Found::Exact(records) | Found::Wildcard(records, _))) = found {
            let has_addresses =
                Record::all(records).any(|record| matches!(record.kind, kind::A | kind::AAAA | kind::CNAME));
            overlay.target.take_if(|_| {
                has_addresses && !hosted.steered.contains(if host.is_empty() || exists { name } else { &host })
            });
        }
        overlay
    }
}
