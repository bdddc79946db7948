"""Our REST server over any catalog, with a hook that can change its answers."""

from contextlib import contextmanager

from icemeta.server import CatalogApp, Server, Warehouse


@contextmanager
def serving(catalog, tamper=lambda request, answer: answer, **options):
    """The address of a server whose every answer passes through `tamper(request, answer)`."""

    class App(CatalogApp):
        async def _answer(self, request):
            return tamper(request, await super()._answer(request))

    with Server(App(catalog, Warehouse(catalog.warehouse, catalog.storage), **options), port=0) as server:
        yield server.uri
