//! Lists come in pages. Each is a JSON array, and its `Link` leads to the next (RFC 8288).

use axum::Json;
use axum::response::{IntoResponse, Response};
use http::header::LINK;
use serde::{Deserialize, Serialize};
use utoipa::IntoParams;

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct Paging {
    /// How many to return, from 1 to 1,000. The default is 100, and for sites all.
    pub limit: Option<u32>,
    /// From the `Link` of the page before.
    pub after: Option<String>,
}

pub(super) struct Page<T> {
    items: Vec<T>,
    next: Option<String>,
}

impl Paging {
    pub fn after(&self) -> Option<&str> {
        self.after.as_deref()
    }

    /// One more than a page has, which shows whether there is another.
    pub fn wanted(&self) -> usize {
        self.limit.unwrap_or(100).clamp(1, 1000) as usize + 1
    }

    /// `items` start after `after`.
    pub fn page<T>(&self, items: impl IntoIterator<Item = T>, cursor: impl Fn(&T) -> String) -> Page<T> {
        let (mut items, limit): (Vec<_>, _) = (items.into_iter().take(self.wanted()).collect(), self.wanted() - 1);
        let next = (items.len() > limit).then(|| cursor(&items[limit - 1]));
        items.truncate(limit);
        self.link(items, next)
    }

    pub fn limit(&self) -> u32 {
        self.limit.unwrap_or(100)
    }

    /// A page that has been cut already. The next starts after `next`.
    pub fn link<T>(&self, items: Vec<T>, next: Option<String>) -> Page<T> {
        let query =
            |after: String| url::form_urlencoded::Serializer::new(String::new()).append_pair("after", &after).finish();
        Page { items, next: next.map(|after| format!("<?{}&limit={}>; rel=\"next\"", query(after), self.limit())) }
    }

    /// For `items` that are all there, in the order of their cursors.
    pub fn slice<T>(&self, items: impl IntoIterator<Item = T>, cursor: impl Fn(&T) -> String) -> Page<T> {
        self.page(items.into_iter().skip_while(|item| Some(cursor(item).as_str()) <= self.after()), &cursor)
    }
}

impl<T> Page<T> {
    pub fn map<U>(self, change: impl Fn(T) -> U) -> Page<U> {
        Page { items: self.items.into_iter().map(change).collect(), next: self.next }
    }

    /// Has its link repeat these parameters.
    pub fn keeping(self, parameters: &[(&str, Option<String>)]) -> Self {
        let given = parameters.iter().filter_map(|(name, value)| Some((name, value.as_ref()?)));
        let more = url::form_urlencoded::Serializer::for_suffix("?".to_owned(), 0).extend_pairs(given).finish();
        Self { next: self.next.map(|next| next.replacen('>', &format!("{}>", &more[1..]), 1)), ..self }
    }
}

impl<T> From<Vec<T>> for Page<T> {
    fn from(items: Vec<T>) -> Self {
        Self { items, next: None }
    }
}

impl<T: Serialize> IntoResponse for Page<T> {
    fn into_response(self) -> Response {
        (self.next.map(|next| [(LINK, next)]), Json(self.items)).into_response()
    }
}
