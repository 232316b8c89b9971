//! Having PoPs fetch a site's URLs before any visitor does.

use std::collections::BTreeMap;

use futures_util::future::join_all;
use selvedge_link::calls::Explain;
use selvedge_model::api::{WarmRequest, Warmed};
use selvedge_model::{Role, SiteId};
use url::{Position, Url};

use crate::ControlPlane;
use crate::problem::{Error, Outcome};

impl ControlPlane {
    pub(crate) async fn warm(
        &self,
        site: &SiteId,
        WarmRequest { urls, mut pops }: WarmRequest,
    ) -> Outcome<Vec<Warmed>> {
        let base = Url::parse(&format!("https://{}/", self.live_site(site).await?.1.version.spec.a_host()))
            .map_err(|_| Error::invalid("the site has no host"))?;
        let whole = |text: &String| {
            let is_own = |url: &Url| {
                matches!(url.scheme(), "http" | "https")
                    && url.host_str().is_some_and(|host| self.mirror.view().site_at(host) == Some(site))
            };
            let url = base.join(text).ok().filter(|url| is_own(url) && (text.starts_with('/') || text.contains("://")));
            let url = url.ok_or_else(|| {
                Error::invalid(format!("{:?} is no path, and no URL of site {}", format!("{text:.200}"), site.name))
            })?;
            Ok(format!("{}://{}", url.scheme(), &url[Position::BeforeHost..Position::AfterQuery]))
        };
        let urls = Some(urls)
            .filter(|urls| urls.len() <= 100)
            .ok_or_else(|| Error::invalid("one call warms up to 100 URLs"))?;
        let urls: Vec<_> = urls.iter().map(whole).collect::<Outcome<_>>()?;
        // Whichever edge is asked, each object goes to its owner in the PoP.
        let edges: BTreeMap<_, _> = self.serving(Role::Edge).into_iter().map(|edge| (edge.pop.clone(), edge)).collect();
        pops = if pops.is_empty() {
            edges.keys().cloned().collect()
        } else {
            std::collections::BTreeSet::from_iter(pops).into_iter().collect()
        };
        let chosen = pops.iter().map(|pop| {
            edges.get(pop).ok_or_else(|| Error::invalid(format!("no edge is serving in a PoP named {pop}")))
        });
        let question = Explain::Warm(urls.clone());
        let answers = chosen.collect::<Outcome<Vec<_>>>()?.into_iter().map(async |edge| {
            let unanswered = |url: &String| Warmed {
                pop: edge.pop.clone(),
                url: url.clone(),
                bytes: 0,
                problem: Some("its edge has not answered".to_owned()),
            };
            self.ask::<Vec<Warmed>>(edge, &question).await.unwrap_or_else(|_| urls.iter().map(unanswered).collect())
        });
        Ok(join_all(answers).await.concat())
    }
}
