description: Fixed feature-wise noise (Tseng et al., ICLR 2020) on RelationNet, or --set head.name=gnn.
extends: relationnet
learner: {name: ft}
