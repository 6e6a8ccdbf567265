//! A worker's indexes of the documents that it has lately taken apart.

use std::rc::Rc;

use bytes::Bytes;
use foldhash::fast::FixedState;
use quick_cache::Weighter;
use quick_cache::unsync::{Cache, DefaultLifecycle};

use super::{Coding, Document};

/// The table's own cost for each body, and the headers that share the body's buffer.
const OVERHEAD: usize = 640;

/// A body's address and length. They name it for as long as [`Opened`] keeps it alive.
type Identity = (usize, usize, Coding);

#[derive(Clone)]
struct Opened {
    body: Bytes,
    /// `None` if it is not JSON.
    document: Option<Rc<Document>>,
}

#[derive(Clone)]
struct BySize;

impl Weighter<Identity, Opened> for BySize {
    fn weight(&self, &(_, _, coding): &Identity, opened: &Opened) -> u64 {
        let own = opened.document.as_ref().map_or(0, |document| {
            let inflated = if coding == Coding::Identity { 0 } else { document.text.len() };
            inflated + size_of_val(document.nodes.as_slice())
        });
        (opened.body.len() + own + OVERHEAD) as u64
    }
}

/// It goes by the body itself, not by its URL, so nothing here needs purging.
pub struct Memo(Cache<Identity, Opened, BySize, FixedState>);

impl Default for Memo {
    fn default() -> Self {
        Self(Cache::with(0, BySize, FixedState::default(), DefaultLifecycle::default()))
    }
}

impl Memo {
    /// `None` if the body is not JSON. Without `needs_index`, only the text may be there.
    pub fn open(
        &mut self,
        body: &Bytes,
        coding: Coding,
        needs_index: bool,
    ) -> Option<Rc<Document>> {
        let identity = (body.as_ptr().addr(), body.len(), coding);
        let lacks_index = |document: &Rc<Document>| needs_index && document.nodes.is_empty();
        match self.0.get(&identity) {
            Some(Opened { document, .. }) if !document.as_ref().is_some_and(lacks_index) => {
                document.clone()
            }
            _ => {
                let document = coding.open(body).map(|document| match needs_index {
                    true => Rc::new(document),
                    false => Rc::new(Document { nodes: Vec::new(), ..document }),
                });
                self.0.insert(identity, Opened { body: body.clone(), document: document.clone() });
                document
            }
        }
    }

    pub fn weight(&self) -> usize {
        usize::try_from(self.0.weight()).unwrap_or(usize::MAX)
    }

    pub fn set_capacity(&mut self, bytes: u64) {
        if bytes != self.0.capacity() {
            self.0.set_capacity(bytes);
        }
    }
}
