//! The probes and the metrics.

use posse_http::Site;
use tokio::net::TcpListener;
use tokio::sync::watch;

/// A standby is ready too, or a rolling update would wait for it for ever.
pub(super) async fn follow(site: Site, mut is_in_touch: watch::Receiver<bool>) {
    loop {
        site.set_trouble((!*is_in_touch.borrow_and_update()).then_some("the Lease cannot be read"));
        if is_in_touch.changed().await.is_err() {
            return;
        }
    }
}

/// They need no token, and so may listen where the other routes do not.
pub(super) async fn serve(listener: TcpListener, site: Site) {
    if let Err(error) = axum::serve(listener, posse_http::extend::probes(&site)).await {
        tracing::error!("the health checks have stopped: {error}");
    }
}
