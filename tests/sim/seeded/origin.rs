//! The service behind the cache. It keeps a record of everything that it has said.

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;
use fastrand::Rng;
use hotcache::message::{Headers, Response};

use super::scenario::{Caller, Document, Section, Setting};
use crate::fake::{Fields, noise, response};

/// One occasion on which the origin vouched for a document. Its number goes in `x-statement`.
#[derive(Clone, Copy, Debug)]
pub struct Statement {
    pub document: Document,
    pub version: u64,
    /// `None` for a push, which is for anyone.
    pub caller: Option<Caller>,
    pub at: Duration,
}

pub struct Origin {
    setting: Setting,
    versions: BTreeMap<Document, u64>,
    pub statements: Vec<Statement>,
}

impl Caller {
    pub fn introduce(self, request: &mut Headers) {
        request.push("accept-language", self.language.to_string());
        request.extend(self.user.map(|user| ("authorization", user.to_string())));
    }

    fn of(request: &Headers) -> Self {
        let number = |name| request.field(name).parse().ok();
        Self { user: number("authorization"), language: number("accept-language").unwrap() }
    }
}

impl Statement {
    /// The parts of its caller that the response depends on.
    pub fn audience(&self) -> (Option<u8>, Option<u8>) {
        let is_personal = matches!(self.document.section, Section::Inbox | Section::Open);
        let user = self.caller.filter(|_| is_personal).and_then(|caller| caller.user);
        let language = self.caller.filter(|_| self.document.varies_by_language());
        (user, language.map(|caller| caller.language))
    }

    pub fn etag(&self) -> String {
        let (user, language) = self.audience();
        format!("\"{}:{}:{user:?}:{language:?}\"", self.document.path(), self.version)
    }
}

impl Origin {
    pub fn new(setting: Setting) -> Self {
        Self { setting, versions: BTreeMap::new(), statements: Vec::new() }
    }

    pub fn version(&self, document: Document) -> u64 {
        self.versions.get(&document).copied().unwrap_or(1)
    }

    pub fn change(&mut self, document: Document) -> u64 {
        self.versions.insert(document, self.version(document) + 1);
        self.version(document)
    }

    /// Some bodies compress and some do not.
    pub fn body(&self, statement: &Statement) -> Bytes {
        let mut rng = Rng::with_seed(statement.version << 8 | u64::from(statement.document.number));
        let len = rng.u32(..self.setting.largest_body as u32) as usize;
        let padding = match rng.u8(..4) {
            0 => "text ".repeat(len.min(8 << 10) / 5).into(),
            _ => noise(len),
        };
        [statement.etag().as_bytes(), &padding].concat().into()
    }

    /// The 200 for `statement`, which goes on record.
    pub fn state(&mut self, statement: Statement) -> Response {
        let document = statement.document;
        let mut response = response(200, &[], self.body(&statement));
        let headers = &mut response.headers;
        headers.push("x-statement", self.statements.len().to_string());
        headers.push("x-version", statement.version.to_string());
        headers.push("cache-tag", document.tag().to_string());
        headers.extend(document.has_etag().then(|| ("etag", statement.etag())));
        headers.extend(statement.audience().1.map(|_| ("vary", "accept-language")));
        match document.section {
            Section::Inbox => headers.push("cache-control", "private"),
            Section::Open => headers.push("cache-control", "max-age=1"),
            Section::Shared | Section::Versioned => {}
        }
        self.statements.push(statement);
        response
    }

    pub fn answer(&mut self, request: &Headers, at: Duration, rng: &mut Rng) -> Response {
        let path = request.field(":path");
        let path = match self.setting.route.rewrites {
            true => path.strip_prefix("/v1").expect("a request skipped the route's rewrite"),
            false => &path,
        };
        let document = Document::all()
            .find(|found| path.starts_with(found.directory()) && found.path() == path)
            .unwrap();
        if request.get(":method") == Some(b"POST") {
            return response(204, &[], "");
        }
        if rng.u32(..1000) < self.setting.failure_rate {
            let lines: &[_] = if rng.u8(..8) == 0 { &["retry-after: 1"] } else { &[] };
            return response(503, lines, if rng.bool() { "down" } else { "" });
        }
        let is_lagging = document.section == Section::Versioned && rng.u8(..3) == 0;
        let lag = if is_lagging { rng.u64(1..3) } else { 0 };
        let version = self.version(document).saturating_sub(lag).max(1);
        let statement = Statement { document, version, caller: Some(Caller::of(request)), at };
        let mut response = self.state(statement);
        match rng.u8(..40) {
            0 => response.headers.push("set-cookie", "session=1"),
            1 => response.headers.set("cache-control", "no-store"),
            2..10 => response.headers.remove("content-length"),
            _ => {}
        }
        if request.field("if-none-match") == statement.etag() {
            response.headers.retain(|name, _| !name.starts_with(b"content-"));
            (response.status, response.body) = (304, Bytes::new());
        }
        response
    }
}
