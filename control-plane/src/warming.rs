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
        let host = self.live_site(site).await?.1.version.spec.a_host();
        let base = Url::parse(&format!("https://{host}/")).map_err(|_| Error::invalid("the site has no host"))?;
        // The edge knows the port for a path.
        let own = |text: &String| {
            let url = base.join(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"))?;
            url.host_str().filter(|host| self.mirror.view().site_at(host) == Some(site))?;
            match () {
                () if text.starts_with('/') && !text.starts_with("//") => {
                    Some(url[Position::BeforePath..Position::AfterQuery].to_owned())
                }
                () => text
                    .contains("//")
                    .then(|| format!("{}://{}", url.scheme(), &url[Position::BeforeHost..Position::AfterQuery])),
            }
        };
        if urls.len() > 100 {
            return Err(Error::invalid("one call warms up to 100 URLs"));
        }
        let foreign: Vec<_> =
            urls.iter().filter(|text| own(text).is_none()).map(|text| format!("{text:.200}")).collect();
        let urls: Vec<_> = urls.iter().filter_map(own).collect();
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
        let question = Explain::Warm { host, urls: urls.clone() };
        let answers = chosen.collect::<Outcome<Vec<_>>>()?.into_iter().map(async |edge| {
            let failed = |urls: &[String], why: &str| {
                let one = |url: &String| Warmed {
                    pop: edge.pop.clone(),
                    url: url.clone(),
                    bytes: 0,
                    problem: Some(why.to_owned()),
                };
                urls.iter().map(one).collect::<Vec<_>>()
            };
            let answer = self.ask(edge, &question).await.unwrap_or_else(|_| failed(&urls, "its edge has not answered"));
            [answer, failed(&foreign, &format!("it is no path, and no URL of site {}", site.name))].concat()
        });
        Ok(join_all(answers).await.concat())
    }
}
