//! Hot keys are found without being listed, and spread over a hash-balanced cluster.

use std::collections::BTreeSet;
use std::time::Instant;

use hotcache_kit::config::{ORIGIN, cluster, http2, merged, route};
use hotcache_kit::{Builder, Client, Envoy, Origin, Reply, Request, Seen, Value, all, json, until};

use crate::admin::{status_once, with_admin};
use crate::support::*;

pub async fn hosts(
    count: usize,
    script: impl Fn(&Seen) -> Reply + Clone + Send + 'static,
) -> Vec<Origin> {
    let mut hosts = Vec::new();
    for _ in 0..count {
        hosts.push(Origin::start(script.clone()).await);
    }
    hosts
}

/// A proxy that balances over `hosts` by the shard header. `speaking` may change their cluster.
pub fn hash_balanced(hosts: &[Origin], speaking: fn(Value) -> Value) -> Builder {
    let addresses: Vec<_> = hosts.iter().map(Origin::addr).collect();
    // Hashing hosts by name keeps their shares the same from run to run, whatever their ports.
    let mut balanced = merged(cluster(ORIGIN, &addresses), json!({"lb_policy": "MAGLEV"}));
    let endpoints = &mut balanced["load_assignment"]["endpoints"][0]["lb_endpoints"];
    for (n, endpoint) in endpoints.as_array_mut().unwrap().iter_mut().enumerate() {
        endpoint["metadata"] =
            json!({"filter_metadata": {"envoy.lb": {"hash_key": format!("host-{n}")}}});
    }
    let policy =
        json!({"route": {"hash_policy": [{"header": {"header_name": "x-hotcache-shard"}}]}});
    Envoy::builder().cluster(speaking(balanced)).routes([merged(route("/", ORIGIN), policy)])
}

fn echo_shard(seen: &Seen) -> Reply {
    Reply::ok(seen.header("x-hotcache-shard").unwrap().to_owned()).cache_control("no-store")
}

/// Ten requests, three of them for `/hot`, from users and for cold keys that `rng` picks. Returns
/// whether all three were spread.
async fn ten_requests(workers: &[Client], rng: &mut fastrand::Rng) -> bool {
    let requests = workers.iter().cycle().zip(0..10).map(|(worker, n)| {
        let path = if n < 3 { "/hot".into() } else { format!("/cold/{}", rng.u32(..1000)) };
        worker.get(&path).header("x-user-id", rng.u32(..).to_string())
    });
    all(requests).await[..3].iter().all(|response| response.text().contains(':'))
}

#[tokio::test]
async fn an_unlisted_key_with_a_third_of_the_traffic_is_spread_while_cold_keys_keep_their_host() {
    let hosts = hosts(10, echo_shard).await;
    let rule = |rest| {
        let replicas = format!("{{count: 64, user_id: {{header: x-user-id}}{rest}}}");
        with_admin(&format!("rules: [{{audience: everyone, replicas: {replicas}}}]"))
    };
    let envoy = hash_balanced(&hosts, |cluster| cluster).config(rule(", hot_rate: 1000000/s"));
    let envoy = envoy.start().await;
    let workers = envoy.workers_http2().await;
    let busiest_share = async || {
        let before: Vec<_> = hosts.iter().map(Origin::count).collect();
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..300 {
            ten_requests(&workers, &mut rng).await;
        }
        let counts = hosts.iter().zip(before).map(|(host, before)| host.count() - before);
        counts.max().unwrap() as f64 / 3000.0
    };
    let pinned = busiest_share().await;

    // Under another name the rule starts from no knowledge of its traffic.
    envoy.push(rule("").replace("audience", "name: detecting, audience")).await;
    let (started, mut rng) = (Instant::now(), fastrand::Rng::with_seed(2));
    until("the key is spread", async || {
        for _ in 0..20 {
            if ten_requests(&workers, &mut rng).await {
                return true;
            }
        }
        false
    })
    .await;
    println!("spread after {:?}", started.elapsed());
    let spread = busiest_share().await;
    println!("the busiest host's share fell from {pinned:.3} to {spread:.3}");
    assert!(pinned / spread >= 2.6);

    let cold = |host: &Origin| -> BTreeSet<_> {
        host.requests().into_iter().map(|seen| seen.target).filter(|path| path != "/hot").collect()
    };
    let by_host: Vec<_> = hosts.iter().map(cold).collect();
    let distinct: BTreeSet<_> = by_host.iter().flatten().collect();
    assert_eq!(by_host.iter().map(BTreeSet::len).sum::<usize>(), distinct.len());

    let hottest = &envoy.admin("GET", "/status").await.json()["hottest"][0];
    assert_eq!((&hottest["url"], &hottest["spread"]), (&json!("app.test/hot"), &json!(true)));
    assert_eq!(envoy.metric("hotcache_hot_keys").await, 1);
}

#[tokio::test]
async fn a_key_made_hot_on_one_worker_is_spread_on_all_and_stays_put_again_once_it_cools() {
    let origin = Origin::start(echo_shard).await;
    let envoy = Envoy::start(&origin, with_admin("rules: [{replicas: {count: 8}}]")).await;
    let workers = envoy.workers_http2().await;
    let is_spread = async |worker: &Client| worker.get("/hot").await.text().contains(':');
    assert!(!is_spread(&workers[1]).await);

    until("the quiet worker spreads the key", async || {
        all((0..100).map(|_| workers[0].get("/hot"))).await;
        is_spread(&workers[1]).await
    })
    .await;
    status_once(&envoy, "the key cools", |status| status["hottest"][0]["spread"] != true).await;
    for worker in &workers {
        until("the key stays put", async || !is_spread(worker).await).await;
    }
}

#[tokio::test]
async fn a_busy_key_is_not_hot_below_its_share_of_the_rules_traffic() {
    let origin = Origin::start(echo_shard).await;
    let config = "rules: [{replicas: {count: 8, hot_share: 60%, hot_rate: 1/s}}]";
    let envoy = Envoy::start(&origin, config).await;
    let workers = envoy.workers_http2().await;

    until("the busier key is spread", async || {
        let paths = ["/first", "/first", "/first", "/first", "/second"].iter().cycle().take(50);
        let responses = all(paths.map(|path| workers[0].get(path))).await;
        assert!(!responses[49].text().contains(':'));
        responses[0].text().contains(':')
    })
    .await;
}

#[tokio::test]
async fn a_user_keeps_one_suffix_by_header_cookie_query_or_jwt_claim() {
    let origin = Origin::start(echo_shard).await;
    let rules = ["header: x-visitor", "cookie: visitor", "query: visitor", "jwt_claim: sub"].map(
        |source| {
            let path = format!("/{}", source.split_once(':').unwrap().0);
            let replicas = format!("{{count: 1000, user_id: {{{source}}}, hot_paths: [{path}]}}");
            format!("{{match: {{path: {path}}}, replicas: {replicas}}}")
        },
    );
    let envoy = Envoy::builder().origin(&origin).before(jwt_filter(json!({})));
    let envoy = envoy.config(format!("rules: [{}]", rules.join(", "))).start().await;
    let sources: [&dyn Fn(&str) -> Request; 4] = [
        &|user| envoy.get("/header").header("x-visitor", user),
        &|user| envoy.get("/cookie").header("cookie", format!("theme=dark; visitor={user}")),
        &|user| envoy.get(&format!("/query?visitor={user}")),
        &|user| envoy.get("/jwt_claim").header("authorization", bearer(user)),
    ];

    for request in sources {
        let suffix = async |user| request(user).await.text().split_once(':').unwrap().1.to_owned();
        let mut suffixes = BTreeSet::new();
        for user in ["ann", "bob", "cy", "dee", "eve"] {
            let first = suffix(user).await;
            assert_eq!(suffix(user).await, first);
            suffixes.insert(first);
        }
        assert!(suffixes.len() >= 4, "{suffixes:?}");
    }
}

/// Fills 40 entries, lets them expire, and reads each until it is refreshed.
async fn refresh_all(hosts: &[Origin], speaking: fn(Value) -> Value) {
    let envoy = hash_balanced(hosts, speaking).config("rules: [{replicas: {count: 8}}]");
    let envoy = envoy.start().await;
    let paths: Vec<_> = (0..40).map(|n| format!("/{n}")).collect();
    all(paths.iter().map(|path| envoy.get(path))).await;
    hosts.iter().for_each(|host| host.answer(|_| version(2).cache_control(FRESH)));
    expire().await;

    for path in &paths {
        until("the entry is refreshed", async || {
            let response = envoy.get(path).await;
            assert_ne!(response.assert_status(200).cache_param("fwd"), Some("uri-miss"));
            response.is_hit() && response.body == "v2"
        })
        .await;
    }
    assert_eq!(envoy.metric("hotcache_origin_errors").await, 0);
    for seen in hosts.iter().flat_map(Origin::requests) {
        assert_eq!(seen.host, "app.test");
    }
}

#[tokio::test]
async fn background_refreshes_spread_over_a_hash_balanced_cluster_with_the_usual_host() {
    let hosts = hosts(4, |_| version(1).cache_control(BRIEF)).await;
    refresh_all(&hosts, |cluster| cluster).await;

    let callouts = |host: &Origin| host.requests().iter().filter(|seen| seen.is_callout()).count();
    let callouts: Vec<_> = hosts.iter().map(callouts).collect();
    assert_eq!(callouts.iter().sum::<usize>(), 40);
    assert!(callouts.iter().all(|&count| count < 25), "{callouts:?}");
}

#[tokio::test]
async fn an_http2_cluster_is_refreshed_inline_with_no_error_and_no_entry_lost() {
    let hosts = hosts(4, |_| version(1).cache_control(BRIEF)).await;
    refresh_all(&hosts, http2).await;

    assert!(!hosts.iter().flat_map(Origin::requests).any(|seen| seen.is_callout()));
}
