//! Each handler adds 1 to the tally in its transaction, so the tally counts effects.

use onceward::{Reason, Refusal, ResponseExt, Result};
use onceward_public_protos::served::google::bigtable::v2 as bigtable;
use onceward_public_protos::served::google::cloud::alloydb::v1 as alloydb;
use onceward_public_protos::served::google::cloud::parametermanager::v1 as parameters;
use onceward_public_protos::served::google::longrunning::Operation;
use tonic::service::Routes;
use tonic::{Code, Request, Response};

use crate::support::{Sqlite, Tally, add, serve};

struct Cloud;

#[onceward::service]
impl parameters::parameter_manager_server::ParameterManager for Cloud {
    async fn create_parameter(
        &self,
        request: Request<parameters::CreateParameterRequest>,
        tx: &mut Sqlite,
    ) -> Result<Response<parameters::Parameter>> {
        let name = format!("parameters/{}", add(tx, 1).await?);
        Ok(Response::new(parameters::Parameter {
            name,
            ..request.into_inner().parameter.unwrap_or_default()
        }))
    }

    async fn delete_parameter(
        &self,
        _: Request<parameters::DeleteParameterRequest>,
        tx: &mut Sqlite,
    ) -> Result<Response<()>> {
        add(tx, 1).await?;
        Ok(Response::new(()))
    }
}

#[tokio::test]
#[ignore = "needs ONCEWARD_PUBLIC_PROTOS"]
async fn parameter_manager_replays_maps_and_empty_replies() {
    let tally = Tally::new().await;
    let server = parameters::parameter_manager_server::ParameterManagerServer::new(tally.runtime.wrap(Cloud));
    let mut client =
        parameters::parameter_manager_client::ParameterManagerClient::new(serve(Routes::new(server)));
    let create = |labels: usize| parameters::CreateParameterRequest {
        request_id: "k".into(),
        parameter: Some(parameters::Parameter {
            labels: (0..labels).map(|n| (n.to_string(), n.to_string())).collect(),
            ..Default::default()
        }),
        ..Default::default()
    };
    let delete = parameters::DeleteParameterRequest { name: "parameters/1".into(), request_id: "k".into() };

    for replay in [false, true] {
        let reply = client.create_parameter(create(20)).await.unwrap();
        assert_eq!((&*reply.get_ref().name, reply.get_ref().labels.len()), ("parameters/1", 20));
        assert_eq!(reply.is_replay(), replay);
        assert_eq!(client.delete_parameter(delete.clone()).await.unwrap().is_replay(), replay);
    }
    let reused = client.create_parameter(create(19)).await.unwrap_err();
    assert_eq!(Refusal::from_status(&reused).unwrap().reason(), Reason::KeyReused);
    assert_eq!(tally.total().await, 2);
}

#[onceward::service]
impl alloydb::alloy_db_admin_server::AlloyDbAdmin for Cloud {
    async fn create_cluster(
        &self,
        _: Request<alloydb::CreateClusterRequest>,
        tx: &mut Sqlite,
    ) -> Result<Response<Operation>> {
        Ok(Response::new(Operation {
            name: format!("operations/{}", add(tx, 1).await?),
            ..Default::default()
        }))
    }
}

#[tokio::test]
#[ignore = "needs ONCEWARD_PUBLIC_PROTOS"]
async fn alloydb_replays_an_operation_and_rolls_back_a_dry_run() {
    let tally = Tally::new().await;
    let server = alloydb::alloy_db_admin_server::AlloyDbAdminServer::new(tally.runtime.wrap(Cloud));
    let mut client = alloydb::alloy_db_admin_client::AlloyDbAdminClient::new(serve(Routes::new(server)));

    for (validate_only, name, replay, effects) in [
        (true, "operations/1", false, 0),
        (false, "operations/1", false, 1),
        (false, "operations/1", true, 1),
        (true, "operations/2", false, 1),
    ] {
        let request =
            alloydb::CreateClusterRequest { request_id: "k".into(), validate_only, ..Default::default() };
        let reply = client.create_cluster(request).await.unwrap();
        assert_eq!((&*reply.get_ref().name, reply.is_replay(), tally.total().await), (name, replay, effects));
    }
    let stub = client.delete_cluster(alloydb::DeleteClusterRequest::default()).await.unwrap_err();
    assert_eq!(stub.code(), Code::Unimplemented);
}

#[onceward::service]
impl bigtable::bigtable_server::Bigtable for Cloud {
    async fn mutate_row(
        &self,
        _: Request<bigtable::MutateRowRequest>,
        tx: &mut Sqlite,
    ) -> Result<Response<bigtable::MutateRowResponse>> {
        add(tx, 1).await?;
        Ok(Response::new(bigtable::MutateRowResponse {}))
    }
}

#[tokio::test]
#[ignore = "needs ONCEWARD_PUBLIC_PROTOS"]
async fn bigtable_takes_its_key_from_nested_bytes() {
    let tally = Tally::new().await;
    let server = bigtable::bigtable_server::BigtableServer::new(tally.runtime.wrap(Cloud));
    let client = onceward::Client::default()
        .wrap(bigtable::bigtable_client::BigtableClient::new(serve(Routes::new(server))));

    let (first, second) = (Some(&b"\xff\0 token"[..]), Some(&b"\xfe\0 token"[..]));
    for (token, replay, effects) in
        [(first, false, 1), (first, true, 1), (second, false, 2), (None, false, 3), (None, false, 4)]
    {
        let idempotency = token.map(|token| bigtable::Idempotency { token: token.into(), start_time: None });
        let reply = client.mutate_row(bigtable::MutateRowRequest { idempotency, ..Default::default() }).await;
        assert_eq!((reply.unwrap().is_replay(), tally.total().await), (replay, effects));
    }
}
