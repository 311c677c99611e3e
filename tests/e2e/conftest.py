import pytest
from harness import POD_TIERS, SYSTEM, Tenant, apply, kubectl
from inventory import Inventory


@pytest.fixture
def tenant():
    tenant = Tenant()
    yield tenant
    kubectl("delete", "namespace", tenant.name, "--wait=false", "--ignore-not-found")


@pytest.fixture
def unlisted_api():
    """The API, before it has a profile."""
    api = Inventory()
    yield api
    api.gate.set()
    api.shutdown()
    api.server_close()
    kubectl(
        "-n", SYSTEM, "delete", f"grantprofile/{api.name}", f"secret/{api.name}", "--ignore-not-found", "--wait=false"
    )


@pytest.fixture
def api(unlisted_api, tenant):
    apply(*unlisted_api.resources(tenant))
    return unlisted_api


@pytest.fixture(params=POD_TIERS)
def tier(request):
    return request.param
