use std::path::Path;

use hotcache_kit::{ADMIN_TOKEN, Builder, Envoy, Origin, Value, config, json, until};

use crate::{Gateway, NAMESPACE, Redis, TIER_TOKEN};

/// Envoys whose tier `main` is two gateways, `tier-a` and `tier-b`, in front of one Redis.
pub struct Fleet {
    pub envoys: Vec<Envoy>,
    pub gateways: [Gateway; 2],
    pub redis: Redis,
}

impl Fleet {
    /// `program` is the `hotcache` command. There are no Envoys yet.
    pub async fn new(program: impl AsRef<Path>, redis: Redis) -> Self {
        let start = async || Gateway::start(&program, &redis.urls()).await;
        Self { envoys: Vec::new(), gateways: [start().await, start().await], redis }
    }

    /// A config with one rule that uses the tier; `tier` and `rule` are laid over their settings.
    pub fn config(tier: Value, rule: Value) -> Value {
        // Generous, for busy machines.
        let usual = json!({"clusters": ["tier-a", "tier-b"], "namespace": NAMESPACE, "token": TIER_TOKEN, "timeout": "10s"});
        json!({
            "admin": {"token": ADMIN_TOKEN},
            "fetch_timeout": "30s",
            "tiers": {"main": config::merged(usual, tier)},
            "rules": [config::merged(json!({"name": "all", "audience": "everyone", "tier": "main"}), rule)],
        })
    }

    /// Envoy's clusters for the gateways.
    pub fn clusters(&self) -> [Value; 2] {
        let [a, b] = &self.gateways;
        [config::cluster("tier-a", &[a.addr()]), config::cluster("tier-b", &[b.addr()])]
    }

    /// A proxy that knows the gateways, not yet started.
    pub fn builder(&self, config: &Value) -> Builder {
        self.clusters().into_iter().fold(Envoy::builder().config(config), Builder::cluster)
    }

    /// Starts `count` more Envoys, and waits until they follow the purge stream.
    pub async fn grow(&mut self, count: usize, origin: &Origin, config: &Value) {
        for _ in 0..count {
            self.join(self.builder(config).origin(origin)).await;
        }
    }

    /// Starts one more Envoy, and waits until it follows the purge stream.
    pub async fn join(&mut self, builder: Builder) {
        let envoy = builder.start().await;
        // The second call is sent once the first one's answer is in force.
        let calls =
            async || envoy.stats(r"cluster\.tier-.\.upstream_rq_total").await.values().sum::<u64>();
        until("Envoy follows the purge stream", async || calls().await >= 2).await;
        self.envoys.push(envoy);
    }

    /// The sum of one of the module's metrics over all Envoys.
    pub async fn metric(&self, name: &str) -> u64 {
        let mut sum = 0;
        for envoy in &self.envoys {
            sum += envoy.metric(name).await;
        }
        sum
    }
}
