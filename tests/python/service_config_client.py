"""Calls the bank with grpcio, which has no retry logic but what the service config gives it.

Usage: service_config_client.py ADDRESS SERVICE_CONFIG_JSON, with protoc's stubs on the module path.
It prints how each call ended. The test that runs it breaks the connection and judges the result.
"""

import re
import sys

import grpc
from resilience.v1 import resilience_pb2 as pb
from resilience.v1.resilience_pb2_grpc import BankServiceStub


def report(method, job):
    try:
        receipt, call = method.with_call(job)
    except grpc.RpcError as error:
        details = dict(error.trailing_metadata()).get("grpc-status-details-bin", b"")
        effect = re.search(rb"effect..([a-z]+)", details, re.DOTALL)
        print(f"{job.name}: {error.code().name}" + (f", effect {effect[1].decode()}" if effect else ""))
    else:
        replayed = ("idempotent-replayed", "true") in call.initial_metadata()
        print(f"{job.name}: run {receipt.run}, {'replayed' if replayed else 'first'}")


def main(address, config):
    options = [("grpc.service_config", config), ("grpc.enable_http_proxy", 0)]
    with grpc.insecure_channel(address, options) as channel:
        bank = BankServiceStub(channel)
        report(bank.Settle, pb.Job(request_id="1", name="lost", act=pb.ACT_HOLD))
        report(bank.Settle, pb.Job(request_id="2", name="limited"))
        unavailable, _ = grpc.StatusCode.UNAVAILABLE.value
        report(bank.Transfer, pb.Job(name="may have no key", act=pb.ACT_FAIL, code=unavailable))
        report(
            bank.Settle, pb.Job(request_id="3", name="ran, then limited", act=pb.ACT_FAIL, code=unavailable)
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
