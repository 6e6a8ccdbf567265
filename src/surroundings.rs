//! What Envoy knows about a request beyond its headers.

use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use crate::config::Direction;

/// Each answer costs a call into the host, so the core asks only when it must.
pub trait Surroundings {
    /// Empty for an unnamed route.
    fn route(&self) -> &[u8];
    /// Empty if the route has none, as with a redirect.
    fn cluster(&self) -> &[u8];
    fn direction(&self) -> Option<Direction>;
    /// The address and port of the connection's other end.
    fn peer(&self) -> Vec<u8>;
    /// Whether an earlier filter left `jwt_authn` or `ext_authz` metadata.
    fn is_authenticated(&self) -> bool;
    /// A verified claim, as opaque bytes that also name its issuer.
    fn jwt_claim(&self, name: &str) -> Option<Vec<u8>>;

    /// Names the route and the cluster together.
    fn route_id(&self) -> u64 {
        xxh3_64_with_seed(self.cluster(), xxh3_64(self.route()))
    }
}

/// Surroundings that are known in advance, for the `hotcache` command and for tests.
#[derive(Clone, Debug, Default)]
pub struct Known {
    pub route: Vec<u8>,
    pub cluster: Vec<u8>,
    pub direction: Option<Direction>,
    pub peer: Vec<u8>,
    pub jwt_claims: Vec<(String, Vec<u8>)>,
}

impl Surroundings for Known {
    fn route(&self) -> &[u8] {
        &self.route
    }

    fn cluster(&self) -> &[u8] {
        &self.cluster
    }

    fn direction(&self) -> Option<Direction> {
        self.direction
    }

    fn peer(&self) -> Vec<u8> {
        self.peer.clone()
    }

    fn is_authenticated(&self) -> bool {
        !self.jwt_claims.is_empty()
    }

    fn jwt_claim(&self, name: &str) -> Option<Vec<u8>> {
        self.jwt_claims.iter().find(|(claim, _)| claim == name).map(|(_, value)| value.clone())
    }
}
