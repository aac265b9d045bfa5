"""Reading and writing a model of either kind."""

from pathlib import Path

from discclass.errors import DiscclassError
from discclass.io.table import translate_read_errors
from discclass.products.container import Output, Product
from discclass.products.discovery_file import DiscoveredModel, read_discovered_model, write_discovered_model
from discclass.products.model_file import TemplateModel, read_template_model, write_template_model

Model = TemplateModel | DiscoveredModel


def read_model(path: Path) -> Model:
    with translate_read_errors(path, KeyError):
        product = Product(path, "model")
        return (
            read_template_model(product) if product.record["method"] == "templates" else read_discovered_model(product)
        )


def load_template_model(path: Path) -> TemplateModel:
    if not isinstance(model := read_model(path), TemplateModel):
        raise DiscclassError(f"{path} is a model from discover; this needs one from fit")
    return model


def write_model(model: Model, output: Output) -> None:
    if isinstance(model, TemplateModel):
        write_template_model(model, output)
    else:
        write_discovered_model(model, output)
