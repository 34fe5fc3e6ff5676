"""The response bodies that OTLP requires, in the encoding of the request."""

import json

from foreshock.ingest.intake import Decoded


def receipt(decoded: Decoded, is_json: bool) -> bytes:
    """Only rejected spans are reported. Spans that were skipped as not being model calls count as accepted."""
    if not decoded.refused:
        return b"{}" if is_json else b""
    count, reason = decoded.refused.total(), decoded.rejects[0].reason
    if is_json:
        return json.dumps({"partialSuccess": {"rejectedSpans": str(count), "errorMessage": reason}}).encode()
    from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse

    response = ExportTraceServiceResponse(partial_success={"rejected_spans": count, "error_message": reason})  # type: ignore[arg-type]
    return response.SerializeToString()


def refusal(message: str, is_json: bool) -> bytes:
    """A `google.rpc.Status`."""
    if is_json:
        return json.dumps({"message": message}).encode()
    from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTracePartialSuccess

    # This message also has its text in field 2, so it can stand in for Status without Google's API package.
    return ExportTracePartialSuccess(error_message=message).SerializeToString()
