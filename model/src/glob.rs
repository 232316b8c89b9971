//! Patterns in which `*` stands for any run of bytes.

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Glob(
    /// What stands before, between and after the stars.
    Vec<Vec<u8>>,
);

impl Glob {
    pub fn new(pattern: &str) -> Self {
        Self::with(pattern, |literal| literal.into())
    }

    pub(crate) fn with(pattern: &str, decode: impl Fn(&str) -> Vec<u8>) -> Self {
        Self(pattern.split('*').map(decode).collect())
    }

    #[inline]
    pub fn matches(&self, text: &[u8]) -> bool {
        self.walk(text, |_| {}).is_some()
    }

    /// What each star stands for. All but the last take as little as they can.
    pub fn captures<'a>(&self, text: &'a [u8]) -> Option<Vec<&'a [u8]>> {
        let mut captures = Vec::new();
        self.walk(text, |capture| captures.push(capture)).map(|()| captures)
    }

    pub(crate) fn stars(&self) -> usize {
        self.0.len() - 1
    }

    /// A match in which each star stands for a byte that only another star would take.
    pub(crate) fn example(&self) -> Vec<u8> {
        self.0.join(&0)
    }

    /// What every match starts with.
    pub(crate) fn start(&self) -> &[u8] {
        &self.0[0]
    }

    #[inline]
    fn walk<'a>(&self, text: &'a [u8], mut capture: impl FnMut(&'a [u8])) -> Option<()> {
        let [first, middle @ .., last] = self.0.as_slice() else { return (self.start() == text).then_some(()) };
        let mut rest = text.strip_prefix(first.as_slice())?;
        if !last.is_empty() {
            rest = rest.strip_suffix(last.as_slice())?;
        }
        for literal in middle {
            let at = if literal.is_empty() {
                0
            } else {
                rest.windows(literal.len()).position(|window| window == literal)?
            };
            capture(&rest[..at]);
            rest = &rest[at + literal.len()..];
        }
        capture(rest);
        Some(())
    }
}
