//! Host calls in their cheapest form: the SDK's versions decode, encode or allocate on each call.

use std::ptr::{null, null_mut};

use proxy_wasm::types::MapType;

#[link(wasm_import_module = "env")]
unsafe extern "C" {
    fn proxy_get_header_map_pairs(map: MapType, data: *mut *mut u8, size: *mut usize) -> u32;
    fn proxy_get_header_map_size(map: MapType, size: *mut usize) -> u32;
    fn proxy_get_property(path: *const u8, len: usize, data: *mut *mut u8, size: *mut usize)
    -> u32;
    fn proxy_set_property(path: *const u8, len: usize, value: *const u8, size: usize) -> u32;
    fn proxy_send_local_response(
        status: u32,
        details: *const u8,
        details_size: usize,
        body: *const u8,
        body_size: usize,
        headers: *const u8,
        headers_size: usize,
        grpc_status: i32,
    ) -> u32;
}

#[link(wasm_import_module = "wasi_snapshot_preview1")]
unsafe extern "C" {
    fn clock_time_get(clock: u32, precision: u64, nanos: *mut u64) -> u32;
}

/// Takes ownership of the buffer that a host call allocates for its result.
fn returned(call: impl FnOnce(*mut *mut u8, *mut usize) -> u32) -> Vec<u8> {
    let (mut data, mut size) = (null_mut(), 0);
    call(&raw mut data, &raw mut size);
    if data.is_null() {
        return Vec::new();
    }
    // SAFETY: the host got exactly `size` bytes from the SDK's allocator, and filled them.
    unsafe { Vec::from_raw_parts(data, size, size) }
}

pub fn headers(map: MapType) -> Vec<u8> {
    // SAFETY: both pointers are to live locals of `returned`.
    returned(|data, size| unsafe { proxy_get_header_map_pairs(map, data, size) })
}

pub fn response_headers_size() -> usize {
    let mut size = 0;
    // SAFETY: the pointer is to a live local.
    unsafe { proxy_get_header_map_size(MapType::HttpResponseHeaders, &raw mut size) };
    size
}

/// The segments of `path` are separated by NUL.
pub fn property(path: &[u8]) -> Vec<u8> {
    // SAFETY: the slice and both out-pointers outlive the call.
    returned(|data, size| unsafe { proxy_get_property(path.as_ptr(), path.len(), data, size) })
}

pub fn set_property(path: &[u8], value: &[u8]) {
    // SAFETY: both slices outlive the call.
    unsafe { proxy_set_property(path.as_ptr(), path.len(), value.as_ptr(), value.len()) };
}

pub fn monotonic_nanos() -> u64 {
    const MONOTONIC: u32 = 1;
    let mut nanos = 0;
    // SAFETY: the pointer is to a live local.
    unsafe { clock_time_get(MONOTONIC, 0, &raw mut nanos) };
    nanos
}

/// Sends a 200 with `headers` from [`encode_headers`].
pub fn reply(headers: &[u8], body: &[u8]) {
    const NOT_GRPC: i32 = -1;
    // SAFETY: both slices outlive the call, and the null details have no length.
    unsafe {
        proxy_send_local_response(
            200,
            null(),
            0,
            body.as_ptr(),
            body.len(),
            headers.as_ptr(),
            headers.len(),
            NOT_GRPC,
        )
    };
}

/// The ABI's header list: a count, every length, then every text with a NUL after it.
pub fn encode_headers(headers: &[(&str, &str)]) -> Vec<u8> {
    let texts = || headers.iter().flat_map(|&(name, value)| [name, value]);
    let mut encoded = headers.len().to_le_bytes().to_vec();
    encoded.extend(texts().flat_map(|text| text.len().to_le_bytes()));
    encoded.extend(texts().flat_map(|text| text.bytes().chain([0])));
    encoded
}
