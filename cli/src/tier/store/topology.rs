//! Which server holds which slots.

use anyhow::Context;
use redis::{Value, from_redis_value_ref};

/// A host and a port. The host is empty where a node does not know its own.
pub type Address = (String, u16);

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Topology(Vec<Range>);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Range {
    first: u16,
    last: u16,
    primary: Address,
    replicas: Vec<Address>,
}

/// A primary, by one of its slots.
#[derive(Clone, Copy, Debug)]
pub struct Shard {
    pub slot: u16,
    pub replicas: usize,
}

impl Topology {
    /// Reads the answer to `CLUSTER SLOTS`, which leaves out failed replicas.
    pub fn parse(answer: &Value) -> anyhow::Result<Self> {
        let ranges = answer.as_sequence().and_then(|ranges| ranges.iter().map(range).collect());
        let mut ranges: Vec<_> = ranges.context("CLUSTER SLOTS gave an unexpected answer")?;
        ranges.sort();
        Ok(Self(ranges))
    }

    pub fn nodes(&self) -> Vec<Address> {
        let all = self.0.iter().flat_map(|range| range.replicas.iter().chain([&range.primary]));
        let mut nodes: Vec<_> = all.filter(|(host, _)| !host.is_empty()).cloned().collect();
        nodes.sort();
        nodes.dedup();
        nodes
    }

    /// The shards that hold `slots`, once each.
    pub fn shards(&self, slots: &[u16]) -> Vec<Shard> {
        let mut shards = std::collections::BTreeMap::new();
        for &slot in slots {
            let range = self.0.iter().find(|range| (range.first..=range.last).contains(&slot));
            let shard = Shard { slot, replicas: range.map_or(0, |range| range.replicas.len()) };
            shards.insert(range.map(|range| &range.primary), shard);
        }
        shards.into_values().collect()
    }
}

fn range(range: &Value) -> Option<Range> {
    let [first, last, primary, replicas @ ..] = range.as_sequence()? else { return None };
    let mut replicas: Vec<_> = replicas.iter().map(address).collect::<Option<_>>()?;
    replicas.sort();
    Some(Range {
        first: from_redis_value_ref(first).ok()?,
        last: from_redis_value_ref(last).ok()?,
        primary: address(primary)?,
        replicas,
    })
}

fn address(node: &Value) -> Option<Address> {
    let [host, port, ..] = node.as_sequence()? else { return None };
    Some((from_redis_value_ref(host).unwrap_or_default(), from_redis_value_ref(port).ok()?))
}
