//! `/metrics` and `/healthz`.

use std::{
    io,
    net::{Ipv4Addr, Ipv6Addr},
    time::Duration,
};

use http::{Response, StatusCode, header::CONTENT_TYPE};
use hyper::{server::conn::http1, service::service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use prometheus::{TextEncoder, proto::MetricFamily};
use tokio::net::TcpListener;

const PORT: u16 = 9090;

pub async fn start(gather: impl Fn() -> Vec<MetricFamily> + Clone + Send + 'static) -> io::Result<()> {
    // The first address that the node supports.
    let listener =
        TcpListener::bind(&[(Ipv6Addr::UNSPECIFIED, PORT).into(), (Ipv4Addr::UNSPECIFIED, PORT).into()][..]).await?;
    tokio::spawn(async move {
        loop {
            let Ok((socket, _)) = listener.accept().await else {
                // Out of descriptors, most likely, which retrying at once would not cure.
                tokio::time::sleep(Duration::from_millis(100)).await;
                continue;
            };
            let gather = gather.clone();
            let service = service_fn(move |request| std::future::ready(answer(request.uri().path(), &gather)));
            tokio::spawn(
                http1::Builder::new().timer(TokioTimer::new()).serve_connection(TokioIo::new(socket), service),
            );
        }
    });
    Ok(())
}

fn answer(path: &str, gather: impl Fn() -> Vec<MetricFamily>) -> http::Result<Response<String>> {
    let (status, body) = match path {
        "/healthz" => (StatusCode::OK, "ok\n".into()),
        "/metrics" => match TextEncoder::new().encode_to_string(&gather()) {
            Ok(text) => (StatusCode::OK, text),
            Err(error) => (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()),
        },
        _ => (StatusCode::NOT_FOUND, String::new()),
    };
    Response::builder().status(status).header(CONTENT_TYPE, prometheus::TEXT_FORMAT).body(body)
}
