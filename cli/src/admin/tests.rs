use hotcache::admin::api::Purged;
use hotcache_kit::{Origin, Reply as Scripted, json};
use tokio::net::{TcpListener, TcpStream};

use super::*;

const ADDRESSES: [[u8; 4]; 2] = [[127, 0, 0, 1], [127, 0, 0, 2]];

async fn pod(instance: &'static str) -> Origin {
    Origin::start(move |_| {
        Scripted::json(&json!({"instance": instance, "purged": true, "soft": false}))
    })
    .await
}

/// Purges `pods.test`, whose two addresses share a port and lead to `pods`.
async fn purge_by_name(pods: [&Origin; 2]) -> Vec<Answer<Purged>> {
    let addresses = ADDRESSES.map(IpAddr::from);
    let mut port = 0;
    for (address, pod) in addresses.into_iter().zip(pods.map(Origin::addr)) {
        let listener = TcpListener::bind((address, port)).await.unwrap();
        port = listener.local_addr().unwrap().port();
        tokio::spawn(async move {
            let (mut caller, _) = listener.accept().await.unwrap();
            tokio::io::copy_bidirectional(&mut caller, &mut TcpStream::connect(pod).await.unwrap())
                .await
        });
    }
    let endpoint: Endpoint = format!("pods.test:{port}").parse().unwrap();
    let client = Client::new(hotcache_kit::PATIENCE, MAX_REPLY);
    let member = Member { host: endpoint.authority().clone(), endpoint, is_many: true, client };
    let token = HeaderValue::from_static("token");
    Call { method: Method::POST, path: "/purge", token: &token }.on_each(&member, &addresses).await
}

#[tokio::test]
async fn every_address_of_a_name_is_called_under_that_name() {
    let (a, b) = (pod("a").await, pod("b").await);
    let answers = purge_by_name([&a, &b]).await;
    let instances: Vec<_> =
        answers.iter().map(|answer| answer.reply().unwrap().instance.as_str()).collect();
    assert_eq!(instances, ["a", "b"]);
    assert!(b.last().host.starts_with("pods.test:"));
}

#[tokio::test]
async fn one_proxy_answering_for_two_addresses_is_a_failure() {
    let only = pod("a").await;
    let answers = purge_by_name([&only, &only]).await;
    assert!(answers[1].failure().unwrap().contains("the same proxy as 127.0.0.1"));
}
