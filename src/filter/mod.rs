//! The proxy-wasm adapter: it turns Envoy's callbacks into events for the [`Engine`], and the
//! engine's actions into host calls. It decides nothing.
//!
//! [`Engine`]: crate::engine::Engine

mod abi;
mod exchange;
mod meters;
mod pace;
mod root;
mod stream;
mod worker;

proxy_wasm::main! {{
    proxy_wasm::set_log_level(proxy_wasm::types::LogLevel::Info);
    proxy_wasm::set_root_context(|id| Box::new(root::Root::new(id)));
}}
