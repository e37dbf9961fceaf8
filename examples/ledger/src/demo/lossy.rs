//! A network that loses one reply.

use std::{io, net::SocketAddr};

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt, copy},
    net::{TcpListener, TcpStream},
};

/// Relays connections to `server`. The first is cut just as a reply with `marker` in it would pass.
pub async fn relay(server: SocketAddr, marker: &'static [u8]) -> io::Result<SocketAddr> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let address = listener.local_addr()?;
    tokio::spawn(async move {
        let mut cut_at = Some(marker);
        while let Ok((client, _)) = listener.accept().await {
            tokio::spawn(forward(client, server, cut_at.take()));
        }
    });
    Ok(address)
}

async fn forward(mut client: TcpStream, server: SocketAddr, cut_at: Option<&[u8]>) -> io::Result<()> {
    let mut server = TcpStream::connect(server).await?;
    let ((mut from_client, mut to_client), (mut from_server, mut to_server)) =
        (client.split(), server.split());
    let replies = async {
        let mut buffer = [0; 4096];
        loop {
            let length = from_server.read(&mut buffer).await?;
            let bytes = &buffer[..length];
            if length == 0 || cut_at.is_some_and(|marker| bytes.windows(marker.len()).any(|at| at == marker))
            {
                return Ok(());
            }
            to_client.write_all(bytes).await?;
        }
    };
    tokio::select! {
        ended = copy(&mut from_client, &mut to_server) => ended.map(drop),
        ended = replies => ended,
    }
}
