//! Host calls as bytes in and statuses out. The SDK's wrappers panic on a status they do not expect
//! and on text that is not UTF-8, and a panic kills the VM.

use std::ptr::null_mut;

use proxy_wasm::types::{BufferType, MapType, MetricType};

use crate::message::{Headers, Response};
use crate::store::{Cas, SharedMemory};

const OK: u32 = 0;

#[link(wasm_import_module = "env")]
unsafe extern "C" {
    fn proxy_get_header_map_pairs(map: MapType, data: &mut *mut u8, len: &mut usize) -> u32;
    fn proxy_set_header_map_pairs(map: MapType, data: *const u8, len: usize) -> u32;
    fn proxy_add_header_map_value(
        map: MapType,
        name: *const u8,
        name_len: usize,
        value: *const u8,
        value_len: usize,
    ) -> u32;
    fn proxy_replace_header_map_value(
        map: MapType,
        name: *const u8,
        name_len: usize,
        value: *const u8,
        value_len: usize,
    ) -> u32;
    fn proxy_remove_header_map_value(map: MapType, name: *const u8, name_len: usize) -> u32;
    fn proxy_get_buffer_bytes(
        buffer: BufferType,
        start: usize,
        max: usize,
        data: &mut *mut u8,
        len: &mut usize,
    ) -> u32;
    fn proxy_set_buffer_bytes(
        buffer: BufferType,
        start: usize,
        replaced: usize,
        data: *const u8,
        len: usize,
    ) -> u32;
    fn proxy_get_property(
        path: *const u8,
        path_len: usize,
        data: &mut *mut u8,
        len: &mut usize,
    ) -> u32;
    fn proxy_set_property(path: *const u8, path_len: usize, data: *const u8, len: usize) -> u32;
    fn proxy_get_shared_data(
        key: *const u8,
        key_len: usize,
        data: &mut *mut u8,
        len: &mut usize,
        cas: &mut u32,
    ) -> u32;
    fn proxy_set_shared_data(
        key: *const u8,
        key_len: usize,
        data: *const u8,
        len: usize,
        cas: u32,
    ) -> u32;
    fn proxy_define_metric(kind: MetricType, name: *const u8, name_len: usize, id: &mut u32)
    -> u32;
    fn proxy_send_local_response(
        status: u32,
        details: *const u8,
        details_len: usize,
        body: *const u8,
        body_len: usize,
        headers: *const u8,
        headers_len: usize,
        grpc_status: i32,
    ) -> u32;

    safe fn proxy_get_header_map_size(map: MapType, size: &mut usize) -> u32;
    pub safe fn proxy_increment_metric(id: u32, amount: i64) -> u32;
    pub safe fn proxy_record_metric(id: u32, value: u64) -> u32;
}

#[link(wasm_import_module = "wasi_snapshot_preview1")]
unsafe extern "C" {
    safe fn clock_time_get(clock: u32, precision: u64, nanos: &mut u64) -> u32;
    safe fn environ_sizes_get(count: &mut usize, len: &mut usize) -> u32;
    fn environ_get(pointers: *mut *mut u8, text: *mut u8) -> u32;
    fn random_get(data: *mut u8, len: usize) -> u32;
}

/// Makes a call that returns a buffer, and takes ownership of it.
fn receive(call: impl FnOnce(&mut *mut u8, &mut usize) -> u32) -> Option<Vec<u8>> {
    let (mut data, mut len) = (null_mut(), 0);
    (call(&mut data, &mut len) == OK).then(|| match data.is_null() {
        true => Vec::new(),
        // SAFETY: the host filled `len` bytes that it got from the SDK's `malloc`, a boxed slice.
        false => unsafe { Vec::from_raw_parts(data, len, len) },
    })
}

pub fn headers(map: MapType) -> Headers {
    // SAFETY: the host writes only to the two references.
    let encoded = receive(|data, len| unsafe { proxy_get_header_map_pairs(map, data, len) });
    encoded.and_then(Headers::decode).unwrap_or_default()
}

pub fn headers_size(map: MapType) -> usize {
    let mut size = 0;
    proxy_get_header_map_size(map, &mut size);
    size
}

pub fn replace_headers(map: MapType, headers: &Headers) {
    let encoded = headers.encode();
    // SAFETY: the host reads the slice, and keeps no pointer to it.
    unsafe { proxy_set_header_map_pairs(map, encoded.as_ptr(), encoded.len()) };
}

pub fn add_header(map: MapType, name: &[u8], value: &[u8]) {
    // SAFETY: the host reads the slices, and keeps no pointer to them.
    unsafe {
        proxy_add_header_map_value(map, name.as_ptr(), name.len(), value.as_ptr(), value.len())
    };
}

pub fn set_header(map: MapType, name: &[u8], value: Option<&[u8]>) {
    // SAFETY: the host reads the slices, and keeps no pointer to them.
    unsafe {
        match value {
            Some(value) => proxy_replace_header_map_value(
                map,
                name.as_ptr(),
                name.len(),
                value.as_ptr(),
                value.len(),
            ),
            None => proxy_remove_header_map_value(map, name.as_ptr(), name.len()),
        }
    };
}

pub fn buffer(buffer: BufferType, max: usize) -> Vec<u8> {
    // SAFETY: the host writes only to the two references.
    receive(|data, len| unsafe { proxy_get_buffer_bytes(buffer, 0, max, data, len) })
        .unwrap_or_default()
}

pub fn replace_buffer(buffer: BufferType, bytes: &[u8]) {
    // SAFETY: the host reads the slice, and keeps no pointer to it.
    unsafe { proxy_set_buffer_bytes(buffer, 0, usize::MAX, bytes.as_ptr(), bytes.len()) };
}

/// The parts of `path` are separated by `\0`.
pub fn property(path: &[u8]) -> Option<Vec<u8>> {
    // SAFETY: the host reads the slice and writes only to the two references.
    receive(|data, len| unsafe { proxy_get_property(path.as_ptr(), path.len(), data, len) })
}

pub fn number_property(path: &[u8]) -> Option<u64> {
    Some(u64::from_le_bytes(property(path)?.try_into().ok()?))
}

pub fn set_property(path: &[u8], value: &[u8]) {
    // SAFETY: the host reads the slices, and keeps no pointer to them.
    unsafe { proxy_set_property(path.as_ptr(), path.len(), value.as_ptr(), value.len()) };
}

pub fn send_reply(Response { status, headers, body }: &Response) {
    const DETAILS: &str = "hotcache";
    const NOT_GRPC: i32 = -1;
    let headers = headers.encode();
    // SAFETY: the host copies the slices before it returns.
    unsafe {
        proxy_send_local_response(
            (*status).into(),
            DETAILS.as_ptr(),
            DETAILS.len(),
            body.as_ptr(),
            body.len(),
            headers.as_ptr(),
            headers.len(),
            NOT_GRPC,
        )
    };
}

pub fn define_metric(kind: MetricType, name: &str) -> Option<u32> {
    let mut id = 0;
    // SAFETY: the host reads the slice and writes only to the reference.
    (unsafe { proxy_define_metric(kind, name.as_ptr(), name.len(), &mut id) } == OK).then_some(id)
}

#[derive(Clone, Copy)]
pub enum Clock {
    Wall = 0,
    Monotonic = 1,
}

pub fn nanos(clock: Clock) -> u64 {
    let mut nanos = 0;
    clock_time_get(clock as u32, 0, &mut nanos);
    nanos
}

/// The standard library's randomness is the same in every VM and run.
pub fn random() -> u64 {
    let mut bytes = [0; 8];
    // SAFETY: the host writes within the array.
    unsafe { random_get(bytes.as_mut_ptr(), bytes.len()) };
    u64::from_le_bytes(bytes)
}

pub fn environment_variable(name: &str) -> Option<String> {
    let (mut count, mut len) = (0, 0);
    environ_sizes_get(&mut count, &mut len);
    let (mut pointers, mut text) = (vec![null_mut(); count], vec![0; len]);
    // SAFETY: the buffers have the sizes that the host asked for.
    unsafe { environ_get(pointers.as_mut_ptr(), text.as_mut_ptr()) };
    let mut variables = text.split(|&byte| byte == 0).filter_map(|line| str::from_utf8(line).ok());
    variables.find_map(|line| line.strip_prefix(name)?.strip_prefix('=')).map(String::from)
}

pub struct SharedData;

impl SharedMemory for SharedData {
    fn get(&self, key: &[u8]) -> (Vec<u8>, Cas) {
        let mut cas = 0;
        // SAFETY: the host reads the slice and writes only to the three references.
        let value = receive(|data, len| unsafe {
            proxy_get_shared_data(key.as_ptr(), key.len(), data, len, &mut cas)
        });
        value.map_or((Vec::new(), Cas::ABSENT), |value| (value, Cas(cas)))
    }

    fn set(&self, key: &[u8], value: &[u8], Cas(cas): Cas) -> bool {
        // SAFETY: the host copies the slices before it returns.
        unsafe {
            proxy_set_shared_data(key.as_ptr(), key.len(), value.as_ptr(), value.len(), cas) == OK
        }
    }
}
