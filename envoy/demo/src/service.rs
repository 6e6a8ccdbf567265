//! A slow travel API. It sends no caching headers and reads none.

use std::convert::Infallible;
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use http_body_util::Full;
use hyper::body::Incoming;
use hyper::header::{CONTENT_TYPE, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use serde_json::{Value, json};
use tokio::net::TcpListener;

/// Stands in for a database query.
const QUERY_TIME: Duration = Duration::from_millis(300);

/// Answers `/prices/{city}` and `/profiles/{id}` until the listener fails.
pub async fn serve(listener: TcpListener, instance: String) -> std::io::Result<()> {
    loop {
        let (stream, _) = listener.accept().await?;
        let instance = instance.clone();
        let service = service_fn(move |request| respond(request, instance.clone()));
        tokio::spawn(
            http1::Builder::new()
                .auto_date_header(false)
                .serve_connection(TokioIo::new(stream), service),
        );
    }
}

async fn respond(
    request: Request<Incoming>,
    instance: String,
) -> Result<Response<Full<Bytes>>, Infallible> {
    tokio::time::sleep(QUERY_TIME).await;
    let document = match request.uri().path().rsplit_once('/') {
        Some(("/prices", city)) if !city.is_empty() => Some(prices(city, &instance)),
        Some(("/profiles", id)) => id.parse().ok().map(profile),
        _ => None,
    };
    let status = if document.is_some() { StatusCode::OK } else { StatusCode::NOT_FOUND };
    let document =
        document.unwrap_or_else(|| json!({"error": "try /prices/CN-SHA or /profiles/1"}));
    let mut response = Response::new(Full::from(format!("{document}\n")));
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    Ok(response)
}

/// The fare moves all the time, so an old answer is easy to tell from a new one.
fn prices(city: &str, instance: &str) -> Value {
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    let fare = 400 + (now.as_millis() / 100 % 600) as u64;
    json!({"to": city, "currency": "CNY", "fare": fare, "served_by": instance})
}

fn profile(id: u32) -> Value {
    json!({
        "id": id,
        "name": {"first": "Member", "last": format!("No. {id}")},
        "jobs": [{"title": "Pilot", "since": 2000 + id % 25}, {"title": "Navigator", "since": 1995}],
    })
}
