from tflogreg.losses.family import FamilyLoss
