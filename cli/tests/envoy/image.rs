//! The OCI image.

use std::path::Path;

use hotcache_kit::{Envoy, Origin, Plugin, Port, Reply, Request, module_path, repo_path, until};

use crate::programs::{Run, program, tool};

async fn build(module: &Path, layout: &Path) -> String {
    let built =
        program(repo_path("scripts/make-image")).arg(module).arg("1.0").arg(layout).run().await;
    built.exits(0).stdout.trim().into()
}

#[tokio::test]
async fn the_digest_depends_on_the_modules_bytes_alone() {
    let dir = tempfile::tempdir().unwrap();
    let copy = dir.path().join("another name.wasm");
    std::fs::copy(module_path(), &copy).unwrap();
    std::fs::File::open(&copy).unwrap().set_modified(std::time::UNIX_EPOCH).unwrap();
    assert_eq!(
        build(&module_path(), &dir.path().join("a")).await,
        build(&copy, &dir.path().join("b")).await
    );
}

/// crane is built on the library that Istio and Envoy Gateway pull with.
#[tokio::test]
async fn the_module_pushed_to_a_registry_and_pulled_by_its_digest_serves_a_hit() {
    let dir = tempfile::tempdir().unwrap();
    let (layout, files) = (dir.path().join("image"), dir.path().join("files.tar"));
    let digest = build(&module_path(), &layout).await;

    let port = Port::reserve();
    let address = port.addr().to_string();
    let _registry = tool("crane")
        .args(["registry", "serve", "--address", &address])
        .stderr(std::process::Stdio::null())
        .spawn()
        .unwrap();
    until("the registry is up", async || {
        Request::to(port.addr(), "GET", "/v2/").try_send().await.is_ok()
    })
    .await;
    let pinned = format!("{address}/hotcache@sha256:{digest}");
    let crane = || {
        let mut crane = tool("crane");
        crane.env("DOCKER_CONFIG", dir.path());
        crane
    };
    crane().arg("push").arg(&layout).arg(format!("{address}/hotcache:1.0")).run().await.exits(0);
    crane().args(["validate", "--remote", &pinned]).run().await.exits(0);
    crane().args(["export", &pinned]).arg(&files).run().await.exits(0);
    program("tar").current_dir(&dir).arg("-xf").arg(&files).run().await.exits(0);

    let origin = Origin::start(|_| Reply::ok("hello").max_age(600)).await;
    let envoy = Envoy::builder()
        .origin(&origin)
        .plugin(Plugin::new("").module(dir.path().join("plugin.wasm")))
        .start()
        .await;
    envoy.get("/").await.assert_stored();
    envoy.get("/").await.assert_hit().assert_body("hello");
}
