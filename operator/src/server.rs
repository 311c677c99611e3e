//! `/metrics` and `/healthz`.

use std::{
    io,
    net::{Ipv4Addr, Ipv6Addr},
    sync::Arc,
    time::Duration,
};

use http::{Response, StatusCode, header::CONTENT_TYPE};
use hyper::{server::conn::http1, service::service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::TcpListener;

use crate::context::Context;

/// Binds the first address that the node supports.
pub async fn listen(port: u16) -> io::Result<TcpListener> {
    TcpListener::bind(&[(Ipv6Addr::UNSPECIFIED, port).into(), (Ipv4Addr::UNSPECIFIED, port).into()][..]).await
}

pub async fn serve(listener: TcpListener, context: Arc<Context>) {
    loop {
        let Ok((socket, _)) = listener.accept().await else {
            // Out of descriptors, most likely, which retrying at once would not cure.
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        let context = context.clone();
        let service = service_fn(move |request| std::future::ready(answer(&context, request.uri().path())));
        tokio::spawn(http1::Builder::new().timer(TokioTimer::new()).serve_connection(TokioIo::new(socket), service));
    }
}

fn answer(context: &Context, path: &str) -> http::Result<Response<String>> {
    let (status, body) = match path {
        "/healthz" => (StatusCode::OK, "ok\n".into()),
        "/metrics" => match context.metrics.render(&context.site) {
            Ok(text) => (StatusCode::OK, text),
            Err(error) => (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()),
        },
        _ => (StatusCode::NOT_FOUND, String::new()),
    };
    Response::builder().status(status).header(CONTENT_TYPE, prometheus::TEXT_FORMAT).body(body)
}
