"""An import-linter contract like `forbidden`, which allows `lazy import`."""

from importlinter import Contract, ContractCheck, fields, output


class NoEagerImportContract(Contract):
    source_modules = fields.ListField(subfield=fields.StringField())
    forbidden_modules = fields.ListField(subfield=fields.StringField())

    def check(self, graph, verbose):
        for importer in graph.modules.copy():
            for imported in graph.find_modules_directly_imported_by(importer).copy():
                details = graph.get_import_details(importer=importer, imported=imported)
                if all(detail["is_lazy"] for detail in details):
                    graph.remove_import(importer=importer, imported=imported)
        chains = [
            chain
            for source in self.source_modules
            for forbidden in graph.modules.intersection(self.forbidden_modules)
            for chain in graph.find_shortest_chains(source, forbidden)
        ]
        return ContractCheck(kept=not chains, metadata={"chains": chains})

    def render_broken_contract(self, check):
        for chain in check.metadata["chains"]:
            output.print_error(" -> ".join(chain))
