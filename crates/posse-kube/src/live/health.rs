//! The probes.

use axum::Router;
use axum::routing::get;
use http::StatusCode;
use tokio::net::TcpListener;
use tokio::sync::watch;

/// A standby is ready too, or a rolling update would wait for it for ever.
pub(super) async fn serve(listener: TcpListener, is_in_touch: watch::Receiver<bool>) {
    let ready = move || {
        let answer = match *is_in_touch.borrow() {
            true => (StatusCode::OK, "ok\n"),
            false => (StatusCode::SERVICE_UNAVAILABLE, "the Lease cannot be read\n"),
        };
        std::future::ready(answer)
    };
    let router = Router::new().route("/healthz", get("ok\n")).route("/readyz", get(ready));
    if let Err(error) = axum::serve(listener, router).await {
        tracing::error!("the health checks have stopped: {error}");
    }
}
