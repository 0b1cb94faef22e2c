from .describing import describe as describe
from .evaluation import evaluate as evaluate
from .explaining import reasons as reasons
from .exporting import export as export
from .fitting import fit as fit
from .label_issues import issues as issues
from .new_labels import add_labels as add_labels
from .predicting import predict as predict
